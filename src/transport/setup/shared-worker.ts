import type { Role } from './handshake.js';
import type { HandshakeSocket } from './handshake-socket.js';

/** A worker, and UCX inside it, remember every link that they have had. After this many have gone, it is replaced. */
const MOST_DEPARTED = 256;

/** How the latest wire-up with another engine went, on the present worker. */
type History = 'none' | 'paired' | 'unfinished';

/** What a link may do, now that it is its turn. */
export interface Turn {
  /** Whether the two workers are known to reach each other. */
  readonly proven: boolean;
  /** Call just before the wire-up. Returns the number of the worker to use. */
  begin(): number;
  /** Call after a wire-up that succeeded. */
  onPaired(): void;
}

/**
 * Which UCX worker one engine's RDMA links share. UCX pairs the endpoints of two workers by the order in which they
 * were made. So the links between two engines wire up one at a time, and after a wire-up that may have made an endpoint
 * at one end only, the dialler takes a new worker.
 */
export class SharedWorker {
  private number = 1;
  private served = 0;
  private histories = new Map<string, History>();
  /** For each engine, the end of the latest turn that has been asked for. */
  private readonly queues = new Map<string, Promise<void>>();

  /** `links` counts this engine's links that have not gone. */
  constructor(
    private readonly engine: string,
    private readonly links: () => number,
  ) {}

  /** Both ends call this at the same step of their handshake. */
  async inTurn<T>(remote: string, role: Role, handshake: HandshakeSocket, use: (turn: Turn) => Promise<T>): Promise<T> {
    // One end decides the order, or two links that were dialled in opposite directions could wait for each other.
    const heard = this.engine < remote ? undefined : await handshake.read();
    const earlier = this.queues.get(remote);
    const result = (async (): Promise<T> => {
      await earlier;
      const mine = this.histories.get(remote) ?? 'none';
      handshake.send({ history: mine });
      const { history: theirs } = heard ?? (await handshake.read());
      if (role === 'dialler' && [mine, theirs].includes('unfinished')) this.replace();
      return use(this.turnFor(remote, mine === 'paired' && theirs === 'paired'));
    })();
    const leave = (): void => void (this.queues.get(remote) === over && this.queues.delete(remote));
    const over: Promise<void> = result.then(leave, leave);
    this.queues.set(remote, over);
    return result;
  }

  private turnFor(remote: string, proven: boolean): Turn {
    // Another link may replace the worker meanwhile, and this wire-up then says nothing about the new one.
    let { histories } = this;
    const begin = (): number => {
      if (this.served >= this.links() + MOST_DEPARTED) this.replace();
      this.served++;
      histories = this.histories.set(remote, 'unfinished');
      return this.number;
    };
    return { proven, begin, onPaired: (): void => void histories.set(remote, 'paired') };
  }

  private replace(): void {
    this.number++;
    this.served = 0;
    this.histories = new Map();
  }
}
