import type { RinglaneError } from '../../base/errors.js';
import { Channel } from '../../channel/channel.js';
import { Kind } from '../../channel/kinds.js';
import type { Sender } from '../../channel/sender.js';
import { Violation } from '../../protocol/frames.js';
import { discard } from '../router/discard.js';
import type { DataKind, Router } from '../router/router.js';

function keyOf(rank: number, kind: Kind): number {
  return 2 * rank + Number(kind === Kind.Collective);
}

/** One group's channels: to and from each rank that it talks to, one for messages and one for collectives. */
export class Channels {
  private readonly outgoing = new Map<number, Channel>();
  private readonly incoming = new Map<number, Channel>();

  /** `members` has the job's rank for each of the group's. */
  constructor(
    private readonly router: Router,
    private readonly id: string,
    private readonly members: readonly number[],
  ) {}

  /** The ranks to which this one has sent messages. */
  get receivers(): number[] {
    return [...this.outgoing.keys()].flatMap((key) => (key % 2 ? [] : key / 2));
  }

  sendsTo(rank: number): boolean {
    return this.outgoing.has(2 * rank) || this.outgoing.has(2 * rank + 1);
  }

  /** The first use opens a route, and sends wait in order meanwhile. */
  senderTo(rank: number, kind: DataKind): Sender {
    const key = keyOf(rank, kind);
    const known = this.outgoing.get(key);
    if (known) return known.sender;
    const channel = new Channel(kind, this.id);
    this.outgoing.set(key, channel);
    this.router.open(this.members[rank], channel);
    return channel.sender;
  }

  admit(from: number, channel: Channel): void {
    const key = keyOf(from, channel.kind);
    if (this.incoming.has(key)) throw new Violation('opened a second channel of one kind');
    this.incoming.set(key, channel);
  }

  /** Fails what waits to go to a rank, and whatever is sent to it later. */
  cut(rank: number, error: RinglaneError): void {
    for (const key of [2 * rank, 2 * rank + 1]) this.outgoing.get(key)?.sender.stop(error);
  }

  /** Ends each outgoing channel. Resolves once all that was sent has reached its destination, or cannot. */
  async finish(): Promise<void> {
    const ending = Array.from(this.outgoing.values(), async (channel) => {
      channel.sender.exhausted = true;
      await new Promise((ended) => channel.end(ended));
      const { multiplexer } = channel;
      if (multiplexer?.output.open) await new Promise((arrived) => multiplexer.acknowledgements.mark(false, arrived));
    });
    await Promise.all(ending);
  }

  stop(error: RinglaneError): void {
    for (const channel of this.outgoing.values()) {
      channel.sender.stop(error);
      if (!channel.endSent) channel.reset();
    }
    for (const channel of this.incoming.values()) if (!channel.over) discard(channel);
    this.outgoing.clear();
    this.incoming.clear();
  }
}
