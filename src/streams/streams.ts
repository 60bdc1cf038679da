import type { Duplex } from 'node:stream';
import { RinglaneError } from '../base/errors.js';
import { List } from '../base/list.js';
import { Channel } from '../channel/channel.js';
import type { Connection, Observer } from '../channel/connection.js';
import { Kind, STREAM_WINDOW } from '../channel/kinds.js';
import { Waiters } from '../loop/waiters.js';
import { lackOf } from '../protocol/lacks.js';
import { Stream, StreamState } from './stream.js';

/** How many of the streams that this end has opened may be running. */
const MOST_STREAMS = 1024;

/** The streams of one connection. */
export class Streams implements Observer {
  /** How many are running that the other end opened, and that this end did. */
  readonly running = [0, 0];
  readonly idle = new Map<StreamState, Duplex>();
  /** The channels of streams that the application has let go of, and the peer has not ended. */
  readonly orphans = new Set<Channel>();
  /** Their state is all that unaccepted streams have, and the peer opens only so many. */
  private readonly ready = new List<StreamState>();
  private readonly accepts = new Waiters<Stream>();

  constructor(readonly connection: Connection) {
    connection.serve(Kind.Stream, (channel) => this.onChannel(channel));
    connection.observers.push(this);
  }

  get size(): number {
    return this.running[0] + this.running[1] + [...this.ready].filter(({ channel }) => !channel.over).length;
  }

  get unacceptedCost(): number {
    return this.ready.size * STREAM_WINDOW;
  }

  open(): Duplex {
    const state = new StreamState(this, new Channel(Kind.Stream), true);
    const stream = Stream.handOut(new Stream(state));
    const refusal = lackOf('streams', this.connection.terms) ?? this.connection.workRefusal;
    if (refusal) {
      state.onCut(refusal);
    } else if (this.running[1] > MOST_STREAMS) {
      const problem = `this peer has ${MOST_STREAMS} streams open, which is the limit; end or destroy some first`;
      stream.destroy(new RinglaneError('ERR_INVALID_ARGUMENT', problem));
    } else {
      this.connection.open(state.channel);
    }
    return stream;
  }

  accept(signal: AbortSignal | undefined): Duplex | Promise<Duplex> {
    const state = this.ready.shift();
    if (state) return Stream.handOut(this.handOver(state));
    const refusal = lackOf('streams', this.connection.terms) ?? this.connection.refusal;
    if (refusal) throw refusal;
    return this.accepts.wait({ signals: [signal], hold: this.connection.scheduler.hold }).then(Stream.handOut);
  }

  onRefusing(): void {
    this.accepts.rejectAll(this.connection.refusal);
  }

  /** One that comes while this end is closing is kept too, because its opener will be told that its bytes arrived. */
  private onChannel(channel: Channel): void {
    const state = new StreamState(this, channel, false);
    if (this.accepts.size > 0) this.accepts.resolveOne(this.handOver(state));
    else this.ready.push(state);
  }

  private handOver(state: StreamState): Stream {
    state.channel.accept();
    return new Stream(state);
  }
}
