import type { Conversation } from './wireup.js';

/** A worker, and UCX inside it, remember every link that they have had. After this many have gone, it is replaced. */
const MOST_DEPARTED = 256;

/** How the latest wire-up with another engine went, on the present worker. */
type History = 'none' | 'paired' | 'unfinished';

/** What a link may do, now that it is its turn. */
export interface Turn {
  /** Whether the two workers are known to reach each other. */
  readonly proven: boolean;
  /** Call just before the wire-up. Returns the number of the worker to use, and whether a link is keeping it. */
  begin(): { worker: number; exists: boolean };
  /** Call after a wire-up that succeeded. Returns the function to call when the link has gone. */
  onPaired(): () => void;
}

class Generation {
  /** By the other engine. */
  readonly histories = new Map<string, History>();
  wireups = 0;
  links = 0;

  constructor(readonly number: number) {}
}

/**
 * Which UCX worker one engine's RDMA links share. UCX pairs the endpoints of two workers by the order in which they
 * were made. So the links between two engines wire up one at a time, and after a wire-up that may have made an endpoint
 * at one end only, the dialler takes a new worker.
 *
 * A wire-up request that matches no endpoint can crash UCX, and a shared worker cannot pause until the endpoint exists.
 * So two engines first show, on small workers of their own, that each reaches the other. Then only the listener sends a
 * request, and the dialler adopts the endpoint that answered it. native/ucx/rendezvous.h lists these steps as they
 * appear on the wire.
 */
export class SharedWorker {
  private present = new Generation(1);
  /** For each engine, the end of the latest turn that has been asked for. */
  private readonly queues = new Map<string, Promise<void>>();

  constructor(private readonly engine: string) {}

  /** Both ends call this at the same step of their handshake. */
  async inTurn<T>(
    remote: string,
    dialled: boolean,
    handshake: Conversation,
    use: (turn: Turn) => Promise<T>,
  ): Promise<T> {
    // One end decides the order, or two links that were dialled in opposite directions could wait for each other.
    const heard = this.engine < remote ? undefined : await handshake.read();
    const earlier = this.queues.get(remote);
    const result = (async (): Promise<T> => {
      await earlier;
      const mine = this.present.histories.get(remote) ?? 'none';
      handshake.send({ history: mine });
      const { history: theirs } = heard ?? (await handshake.read());
      if (dialled && [mine, theirs].includes('unfinished')) this.replace();
      return use(this.turnFor(remote, mine === 'paired' && theirs === 'paired'));
    })();
    const leave = (): void => void (this.queues.get(remote) === over && this.queues.delete(remote));
    const over: Promise<void> = result.then(leave, leave);
    this.queues.set(remote, over);
    return result;
  }

  private turnFor(remote: string, proven: boolean): Turn {
    // Another link may replace the worker meanwhile, and this wire-up then says nothing about the new one.
    let used = this.present;
    return {
      proven,
      begin: (): { worker: number; exists: boolean } => {
        if (this.present.wireups >= this.present.links + MOST_DEPARTED) this.replace();
        used = this.present;
        used.wireups++;
        used.histories.set(remote, 'unfinished');
        return { worker: used.number, exists: used.links > 0 };
      },
      onPaired: (): (() => void) => {
        used.histories.set(remote, 'paired');
        used.links++;
        return (): void => void used.links--;
      },
    };
  }

  private replace(): void {
    this.present = new Generation(this.present.number + 1);
  }
}
