import { RinglaneError } from '../../base/errors.js';
import { within } from '../../loop/deadline.js';
import { afterRunning, type Cancel } from '../../loop/timers.js';
import { Waiters } from '../../loop/waiters.js';
import type { Network } from '../../net/network.js';
import { parseFields, Violation } from '../../protocol/frames.js';
import { branchOf } from '../collective/tree.js';
import type { Control, Envelope } from '../router/control.js';
import { type Entry, entryOf, isEntry } from '../router/entry.js';
import type { Router } from '../router/router.js';
import { nameOfHost } from './addresses.js';
import { Bootstrap } from './bootstrap.js';
import type { Plan } from './plan.js';
import { type Application, listRanks, Roster } from './roster.js';

/** How long a rank that is out of time waits for rank 0 to say who is missing. */
const VERDICT_MS = 1000;

/** Joining, which goes through rank 0. */
export class Membership {
  /** Whether this rank has the table of all ranks. */
  joined = false;
  private readonly bootstrap: Bootstrap;
  private readonly roster: Roster | undefined;
  private readonly waiters = new Waiters<void>();
  private root: Control | undefined;
  private cancelTimer: Cancel | undefined;

  constructor(
    private readonly network: Network,
    private readonly plan: Plan,
    private readonly router: Router,
    private readonly fail: (error: RinglaneError) => void,
  ) {
    this.bootstrap = new Bootstrap(network, plan, router);
    if (plan.rank === 0) this.roster = new Roster(plan, router, this.entry(''));
  }

  async join(): Promise<void> {
    const { rank, size, direct, treeWidth } = this.plan;
    const { maxPeers } = this.network.settings;
    if (size === 1) {
      this.router.table = [this.entry('')];
      this.joined = true;
      return;
    }
    if (rank === 0 && size - 1 > maxPeers) {
      throw new RinglaneError('ERR_INVALID_OPTION', `rank 0 needs ${size - 1} peers, and maxPeers is ${maxPeers}`);
    }
    this.startClock();
    if (rank === 0) {
      await this.bootstrap.host();
    } else {
      const { control, address } = await this.bootstrap.attend();
      this.root = control;
      this.router.connect(0, control);
      if (control.connection.refusal) throw this.lostRoot(control.connection.refusal);
      control.tell(['hello', rank, 0, { size, direct, treeWidth, entry: this.entry(address) } satisfies Application]);
    }
    const limits = { signals: [this.router.signal] };
    if (!this.joined) await this.waiters.wait(limits);
    if (direct === 'early') await within(limits, this.wireNeighbours());
    this.cancelTimer?.();
  }

  stop(): void {
    this.cancelTimer?.();
    this.bootstrap.close();
  }

  onMessage(control: Control, [verb, from, , detail]: Envelope, data: Buffer): void {
    const { roster } = this;
    const isTable = (entries: unknown[]): boolean => entries.length === this.plan.size && entries.every(isEntry);
    if (roster && verb === 'hello') this.onHello(roster, control, from, detail);
    else if (roster?.has(control) && verb === 'late') {
      // A rank's question may cross the table that answers it.
      if (!roster.complete) this.onLate();
    } else if (control !== this.root) throw new Violation(`sent '${verb}' out of turn`);
    else if (verb === 'table' && !this.joined) this.onTable(parseFields(data.toString(), isTable));
    else throw new Violation(`sent '${verb}' out of turn`);
  }

  onStrangerGone(control: Control): void {
    this.roster?.forget(control);
  }

  private onHello(roster: Roster, control: Control, rank: number, application: unknown): void {
    const refusal = roster.admit(control, rank, application);
    // A group that has formed is not brought down by a latecomer.
    if (refusal && roster.complete) control.fail(refusal);
    else if (refusal) this.fail(refusal);
    else if (roster.full) {
      // First, so that a rank which joins another group at once does not find this one's file.
      this.bootstrap.withdraw();
      roster.form();
      this.onTable(this.router.table);
    }
  }

  private onTable(table: readonly Entry[]): void {
    this.router.table = table;
    this.joined = true;
    this.waiters.resolveAll();
  }

  private wireNeighbours(): Promise<void> {
    const { rank, size, treeWidth } = this.plan;
    const { parent = rank, children } = branchOf(this.plan, treeWidth);
    const neighbours = [parent, ...children, (rank + 1) % size, (rank + size - 1) % size];
    return this.router.wire(neighbours.filter((other) => other !== rank));
  }

  private startClock(): void {
    this.cancelTimer = afterRunning(this.plan.timeout, () => {
      this.root?.tell(['late', this.plan.rank, 0, null]);
      this.cancelTimer = afterRunning(this.root ? VERDICT_MS : 0, () => this.onLate());
    });
  }

  private onLate(): void {
    const ranks = this.roster?.missing() ?? [0];
    const why = this.bootstrap.obstacle && ` (${this.bootstrap.obstacle})`;
    const problem = `${listRanks(ranks)} did not join the group within ${this.plan.timeout} ms${why}`;
    this.fail(new RinglaneError('ERR_TIMEOUT', problem, { ranks }));
  }

  private lostRoot(cause: RinglaneError): RinglaneError {
    return new RinglaneError('ERR_PEER_LOST', `rank 0 went away while this rank joined: ${cause.message}`, {
      cause,
      ranks: [0],
    });
  }

  private entry(address: string): Entry {
    return entryOf(address, this.network, nameOfHost(this.plan.host));
  }
}
