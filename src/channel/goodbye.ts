import type { Scheduler } from '../link/transport.js';

/** How long to wait for the goodbye of a peer that has not said that it is closing. Its JavaScript may be busy. */
const GRACE_MS = 250;

type GoodbyeState =
  | 'open'
  /** Letting calls, streams and queued sends finish. */
  | 'draining'
  /** Our goodbye is on its way, behind all our data. */
  | 'said'
  /** It has arrived. What the peer had already sent may still be coming. */
  | 'acknowledged'
  | 'over';

export interface GoodbyeActions {
  /** Whether nothing is left to wait for. Once the peer has gone quiet, only queued messages count. */
  drained(peerIsDone: boolean): boolean;
  say(): void;
  disconnect(): void;
}

/**
 * The state machine of a clean close, begun by either end or by both.
 *
 *   The end that calls close()                             The other end
 *   open                                                   open
 *     | ---- Closing ------------------------------------>   | starts no new call or stream
 *   draining: running calls and streams finish,              |
 *     |       and every channel's queue empties              |
 *     | ---- Farewell, Goodbye -------------------------->   |
 *   said                                                     |
 *     | <--- Ack, from the engine ------------------------   |
 *   acknowledged: all its data has arrived                   | fails what it still has queued
 *     | <--- Farewell, Goodbye --------------------------- said
 *     | ---- Ack ---------------------------------------->   |
 *   over: disconnects                                      over
 *
 * The other goodbye needs the peer's JavaScript, so an acknowledged end waits only GRACE_MS for it. If the peer has
 * said Closing, it waits until `closeTimeout`. An end that is draining when a goodbye comes waits only for its queued
 * messages, which the peer can still read.
 *
 * Farewell says how many messages have arrived, so an end that is told goodbye learns what the peer has. `close()` then
 * rejects if anything was dropped, or has a serial that was never confirmed.
 */
export class Goodbye {
  peerIsClosing = false;
  private heard = false;
  private state: GoodbyeState = 'open';
  private cancelGrace: (() => void) | undefined;

  constructor(
    private readonly timers: Pick<Scheduler, 'after'>,
    private readonly actions: GoodbyeActions,
  ) {}

  get said(): boolean {
    return this.state !== 'open' && this.state !== 'draining';
  }

  /** Whether the connection may now end without anything having gone wrong. */
  get clean(): boolean {
    return this.heard || this.state === 'acknowledged' || this.state === 'over';
  }

  begin(): void {
    if (this.state === 'open') this.state = 'draining';
    this.check();
  }

  /** Call when `drained` may have turned true. */
  check(): void {
    if (this.state === 'draining' && this.actions.drained(this.heard)) this.sayNow();
  }

  sayNow(): void {
    if (this.said) return;
    this.state = 'said';
    this.actions.say();
  }

  onHeard(): void {
    this.heard = this.peerIsClosing = true;
    if (this.state === 'open') this.sayNow();
    else if (this.state === 'acknowledged') this.finish();
    else this.check();
  }

  onAcknowledged(): void {
    this.state = 'acknowledged';
    if (this.heard) this.finish();
    else this.cancelGrace = this.timers.after(GRACE_MS, () => this.peerIsClosing || this.finish());
  }

  /** Stops waiting for the peer, if it has all our data. Returns whether it has. */
  giveUpWaiting(): boolean {
    if (this.state === 'acknowledged') this.finish();
    return this.state === 'over';
  }

  onEnded(): void {
    this.cancelGrace?.();
    this.state = 'over';
  }

  private finish(): void {
    this.onEnded();
    this.actions.disconnect();
  }
}
