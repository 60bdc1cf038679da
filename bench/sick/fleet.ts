// What a client that balances calls must offer to be measured among servers of which one is ill.

export const TIMEOUT_MS = 200;

export interface FleetContender {
  /** Resolves to its address. What `handler` throws fails the call. */
  serve(handler: () => Promise<string>): Promise<string>;
  /** Resolves to the function that makes a call. */
  connect(addresses: string[]): Promise<() => Promise<string>>;
}
