import { List, type Node } from '../../base/list.js';

type State<L> =
  | { readonly is: 'new' }
  /** Our dial is under way, or was refused in favour of the other rank's. */
  | { readonly is: 'dialling' }
  | { readonly is: 'connected'; readonly line: L }
  | { readonly is: 'relayed' };

export interface PairActions {
  dial(): void;
  /** Tells the other rank, through the relay, that this end has given up on a link. */
  announceRelay(): void;
}

/** The wire-up between this rank and one other. The path is chosen once, so order holds. */
export class Pair<L> {
  state: State<L> = { is: 'new' };
  private readonly waiting = new List<() => void>();

  /** When both dial at once, the lower rank's link survives. */
  constructor(
    private readonly isLower: boolean,
    private readonly actions: PairActions,
  ) {}

  get settled(): boolean {
    return this.state.is === 'connected' || this.state.is === 'relayed';
  }

  /** Whether a send can go at once without passing one that waits. */
  get ready(): boolean {
    return this.settled && this.waiting.size === 0;
  }

  /** Calls `then` once there is a path, in the order of these calls. */
  whenSettled(then: () => void): Node<() => void> {
    const node = this.waiting.push(then);
    if (this.settled && this.waiting.size === 1) this.release();
    return node;
  }

  open(): void {
    if (this.state.is !== 'new') return;
    this.state = { is: 'dialling' };
    this.actions.dial();
  }

  /** Whether to take a link that the other rank has dialled. If so, call `connect`. */
  accepts(): boolean {
    return this.state.is === 'new' || (this.state.is === 'dialling' && !this.isLower);
  }

  connect(line: L): void {
    this.settle({ is: 'connected', line });
  }

  onDialFailed(): void {
    if (this.settled) return;
    this.actions.announceRelay();
    this.relay();
  }

  relay(): void {
    this.settle({ is: 'relayed' });
  }

  private settle(state: State<L>): void {
    if (this.settled) return;
    this.state = state;
    this.release();
  }

  private release(): void {
    // Each stays queued while it runs, so that what it sends in turn goes behind the rest.
    for (let node = this.waiting.head; node; node = this.waiting.head) {
      node.value();
      this.waiting.remove(node);
    }
  }
}
