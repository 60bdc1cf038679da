import { parseAddress } from '../../base/address.js';
import { trace } from '../../base/diagnostics.js';
import { messageOf } from '../../base/errors.js';
import type { Link } from '../../connection/connection.js';
import type { Done } from '../../connection/sender.js';
import { dial } from '../../connection/setup/dial.js';
import type { Network } from '../../connection/setup/network.js';
import type { Plan } from '../bootstrap/plan.js';
import { Line, type LineOwner } from './control.js';
import { Pair } from './route.js';

/** What every rank learns of every other at join. */
export type Entry = readonly [address: string, window: number, maxMessageSize: number];

/** This rank's paths to the others: a line of their own, or the one to rank 0, which relays. */
export class Router {
  /** Every open line, also those that are not yet, or will not be, part of the group. */
  readonly lines = new Set<Line>();
  readonly pairs = new Map<number, Pair<Line>>();
  table: readonly Entry[] = [];
  secret: string | undefined;
  private readonly dials = new AbortController();

  constructor(
    private readonly network: Network,
    private readonly plan: Plan,
    private readonly owner: LineOwner,
  ) {
    this.secret = network.settings.secret;
  }

  get signal(): AbortSignal {
    return this.dials.signal;
  }

  /** Ends the dials that are under way. */
  stop(reason: unknown): void {
    this.dials.abort(reason);
  }

  adopt(link: Link): Line {
    const line = new Line(link, this.owner);
    this.lines.add(line);
    return line;
  }

  pair(rank: number): Pair<Line> {
    let pair = this.pairs.get(rank);
    if (pair) return pair;
    pair = new Pair(this.plan.rank < rank, {
      dial: () => void this.dial(rank),
      announceRelay: () => this.lineTo(0).tell('relay', this.plan.rank, rank, null),
    });
    this.pairs.set(rank, pair);
    if (!this.plan.direct && rank !== 0 && this.plan.rank !== 0) pair.relay();
    return pair;
  }

  connect(rank: number, line: Line): void {
    line.rank = rank;
    this.pair(rank).connect(line);
  }

  /** The pair must be settled. */
  lineTo(rank: number): Line {
    const { state } = this.pair(rank);
    if (state.is === 'connected') return state.line;
    if (rank === 0) throw new Error('there is no link to rank 0');
    return this.lineTo(0);
  }

  /** The first send dials, and sends wait in order meanwhile. */
  send(to: number, head: string, tag: number, data: Uint8Array, done: Done): void {
    const pair = this.pair(to);
    if (pair.ready) {
      this.lineTo(to).send(head, tag, data, done);
    } else {
      pair.whenSettled(() => this.signal.aborted || this.lineTo(to).send(head, tag, data, done));
      pair.open();
    }
  }

  /** Resolves once there is a path to each of these ranks, which must all ask for this one too. */
  async wire(ranks: readonly number[]): Promise<void> {
    const settled = ranks.map((rank) => new Promise<void>((resolve) => this.pair(rank).whenSettled(resolve)));
    for (const rank of ranks) if (rank > this.plan.rank) this.pair(rank).open();
    await Promise.all(settled);
  }

  onHello(line: Line, from: number): void {
    if (this.pair(from).accepts()) {
      line.tell('welcome', this.plan.rank, from, null);
      this.connect(from, line);
    } else {
      line.tell('refuse', this.plan.rank, from, null);
    }
  }

  private async dial(rank: number): Promise<void> {
    const failed = (error: unknown): void => {
      if (this.signal.aborted || this.pair(rank).settled) return;
      trace('rank %d will reach rank %d through the relay: %s', this.plan.rank, rank, messageOf(error));
      this.pair(rank).onDialFailed();
    };
    try {
      const options = { secret: this.secret, signal: this.signal };
      await dial(this.network, parseAddress(this.table[rank][0]), options, (link) => {
        this.adopt(link).tell('hello', this.plan.rank, rank, null);
        // After a refusal this end closes the line, and waits for the other rank's.
        link.services.push({ onEnded: (error) => error.code === 'ERR_CLOSED' || failed(error) });
      });
    } catch (error) {
      failed(error);
    }
  }
}
