type RouteState<C> =
  | { readonly is: 'new' }
  /** Our dial is under way, or was refused in favour of the other rank's. */
  | { readonly is: 'dialling' }
  | { readonly is: 'direct' | 'relayed'; readonly connection: C };

export interface RouteActions<C> {
  dial(): void;
  /** Opens a tunnel through the hub, which also tells the other rank that this end has given up on a direct one. */
  tunnel(): C;
}

/** How this rank reaches one other. The path is chosen once, so order holds. */
export class Route<C> {
  state: RouteState<C> = { is: 'new' };
  private readonly waiting: ((connection: C) => void)[] = [];

  /** When both dial at once, the lower rank's connection survives. */
  constructor(
    private readonly isLower: boolean,
    private readonly actions: RouteActions<C>,
  ) {}

  get connection(): C | undefined {
    return 'connection' in this.state ? this.state.connection : undefined;
  }

  whenSettled(then: (connection: C) => void): void {
    if (this.connection) then(this.connection);
    else this.waiting.push(then);
  }

  dial(): void {
    if (this.state.is !== 'new') return;
    this.state = { is: 'dialling' };
    this.actions.dial();
  }

  /** Whether to take a connection that the other rank has dialled. If so, call `connect`. */
  accepts(): boolean {
    return this.state.is === 'new' || (this.state.is === 'dialling' && !this.isLower);
  }

  connect(connection: C): void {
    if (!this.connection) this.settle('direct', connection);
  }

  relay(tunnel: () => C = this.actions.tunnel): void {
    if (!this.connection) this.settle('relayed', tunnel());
  }

  private settle(is: 'direct' | 'relayed', connection: C): void {
    this.state = { is, connection };
    for (const then of this.waiting.splice(0)) then(connection);
  }
}
