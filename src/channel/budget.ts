import { Chore } from '../loop/chores.js';
import { now } from '../loop/timers.js';
import type { Account } from './account.js';

/** Of `limit`, what the shares of all peers add up to. Those that came first were promised more, so it is far from all. */
const SHARED_PART = 1 / 16;
const LEAST_SHARE = 4096;
/** Memory is tight from this part of it, less what so many peers cost in themselves, but never from below the second. */
const TIGHT_PART = 1 / 2;
const LEAST_TIGHT_PART = 1 / 8;
const PEER_BYTES = 128 * 1024;
/** All who wait try again below this part of that. */
const CALM_PART = 3 / 4;
/** What busy windows may have together, whatever their shares, and what one may take of the rest of that. */
const WINDOWS_PART = 1 / 8;
const WINDOW_PART = 1 / 4;
/** What a peer that reads may have on its way, of the room that is left. A share this large needs no more. */
const ALLOWANCE_PART = 1 / 8;
const AMPLE_BYTES = 16 << 20;
/** What the rings may keep in pages that have been read. */
const SPARE_PART = 1 / 8;
/** An allowance or a pass lapses after this long. What came of it has been counted by then. */
const PROMISE_MS = 20;
/** A peer that has waited longer than this for a pass may have stopped meanwhile. */
const PROOF_MS = 60;

export function shareAmong(peers: number, limit: number): number {
  return Math.max(LEAST_SHARE, Math.floor((limit * SHARED_PART) / peers));
}

/**
 * A runtime's `maxMemory`, and what its peers hold of it. Until memory is tight, their windows alone limit them. From
 * then on each may have its share, and only a peer that has just shown that it reads is sent more: an allowance from
 * the room that is left, or else a pass for one message. So those that have stopped never get that room.
 *
 * Credit cannot be taken back, so a window promises only a share at a time. What has been sent counts until a pong
 * shows that the peer has it. A caller that has stopped looks like a healthy newcomer until it has been given a reply,
 * and a large reply to each of a thousand such callers is too much. So while memory is tight, a large reply needs a
 * pong first. A message that has been made already never waits for the budget, since only leaving frees its memory.
 *
 * The fast path never looks at the budget. The Output releases the connection's credit in portions, and a Sender that
 * waits for the budget has its own credit put aside, so the usual check of credit covers both.
 */
export class Budget {
  total = 0;
  tight = false;
  /** What each peer may hold, each way, whatever the others do. */
  share = Infinity;
  /** Those that would go on if memory were not tight. */
  readonly waiting = new Set<Account>();
  private peers = 0;
  private tightAt = Infinity;
  private withWindows = 0;
  /** Those that wait for a pass, with when they showed that they read. */
  private readonly line = new Map<Account, number>();
  /** Those that have an allowance, and the sizes of the passes that have not been used. `promised` is the sum of both. */
  private readonly allowed = new Set<Account>();
  private readonly passes = new Map<Account, number>();
  private promised = 0;
  /** The one whose pass did not fit, until its peer has what came of that. */
  private overdrawn: Account | undefined = undefined;
  private readonly review = new Chore(() => this.serve());
  private readonly expiry = new Chore(() => {
    for (const account of this.allowed) this.allow(account, 0);
    for (const account of this.passes.keys()) this.onPassUsed(account);
    this.overdrawn = undefined;
    this.serve();
  });

  constructor(readonly limit: number = Infinity) {}

  /** Pages that have been read are quicker to use again than new ones, but a thousand rings must not all keep theirs. */
  get mostInRings(): number {
    return this.total + this.limit * SPARE_PART;
  }

  join(): void {
    this.countPeers(1);
  }

  leave(account: Account): void {
    this.countPeers(-1);
    this.waiting.delete(account);
    this.line.delete(account);
  }

  change(bytes: number): void {
    this.total += bytes;
    this.tight = this.total > this.tightAt;
    if (bytes < 0 && (this.line.size > 0 || (this.waiting.size > 0 && this.calm))) this.review.schedule(0);
  }

  /** A window gives back what it `had`. Returns as much of its `wish` as it may now stay open. */
  lendToWindow(had: number, wish: number): number {
    const left = this.limit * WINDOWS_PART - this.withWindows + had;
    const given = Math.floor(Math.min(wish, left * WINDOW_PART));
    this.withWindows += given - had;
    return given;
  }

  /** Its peer has read all that it had been sent. */
  onRead(account: Account): void {
    this.allow(account, 0);
    if (account === this.overdrawn && !this.passes.has(account) && account.admits(0)) this.overdrawn = undefined;
    const allowance = Math.floor(Math.min(this.room * ALLOWANCE_PART, AMPLE_BYTES));
    if (allowance > this.share) this.allow(account, allowance);
    const { wanted } = account;
    if (wanted !== undefined && account.admits(wanted)) account.wakeSenders();
    else if (wanted !== undefined) this.line.set(account, now());
    this.serve();
  }

  /** What comes of it is counted from now on. */
  onPassUsed(account: Account): void {
    this.promised -= this.passes.get(account) ?? 0;
    this.passes.delete(account);
  }

  private get calm(): boolean {
    return this.total <= this.tightAt * CALM_PART;
  }

  private get room(): number {
    const usable = Math.max(this.limit - this.peers * PEER_BYTES, this.limit / 2);
    return usable - this.total - this.promised;
  }

  private countPeers(change: number): void {
    const { limit } = this;
    this.peers += change;
    this.share = shareAmong(Math.max(1, this.peers), limit);
    this.tightAt = Math.max(limit * TIGHT_PART - this.peers * PEER_BYTES, limit * LEAST_TIGHT_PART);
  }

  private allow(account: Account, bytes: number): void {
    this.promised += bytes - account.allowance;
    account.allowance = bytes;
    this.allowed[bytes > 0 ? 'add' : 'delete'](account);
    if (bytes > 0) this.expiry.schedule(PROMISE_MS);
  }

  private serve(): void {
    for (const [account, provenAt] of this.line) {
      const { wanted = 0 } = account;
      if (wanted > this.room && this.overdrawn) break;
      this.line.delete(account);
      if (now() - provenAt > PROOF_MS) {
        account.ask();
        continue;
      }
      // One pass is out even past the limit, since it may take a reply to make anyone read what is here.
      if (wanted > this.room) this.overdrawn = account;
      this.passes.set(account, (this.passes.get(account) ?? 0) + wanted);
      this.promised += wanted;
      this.expiry.schedule(PROMISE_MS);
      account.pass();
    }
    if (this.waiting.size === 0 || !this.calm) return;
    const leastFirst = [...this.waiting].sort((a, b) => a.held - b.held);
    this.waiting.clear();
    for (const account of leastFirst) account.onCalm();
  }
}
