// What a way of sending messages must offer to be measured. Each is used as its own documentation advises.
import type { ChildProcess } from 'node:child_process';
import type { RuntimeOptions } from 'ringlane';

export interface Spec {
  readonly contender: string;
  /** A contender's own switch, such as 'batched' or 'blocking'. */
  readonly variant?: string;
  readonly options?: RuntimeOptions;
  readonly scenario: 'round-trip' | 'paced' | 'flood' | 'in-flight';
  readonly bytes: number;
  readonly milliseconds: number;
  readonly warmUp?: number;
  /** So many round trips are timed before the warm-up. */
  readonly cold?: number;
  /** Further connections that say nothing. */
  readonly idlePeers?: number;
  /** The server runs under this command, which makes it that user, and listens at that address. */
  readonly sidecar?: { readonly prefix: string[]; readonly uid: number; readonly address: string };
  /** When to start, on the `Date.now()` clock, so that several pairs run together. */
  readonly startAt?: number;
}

export interface Client {
  /** Memory to send from, if the contender has a kind of its own. */
  readonly payload?: Buffer;
  roundTrip(data: Buffer): Promise<Uint8Array> | Uint8Array;
  /** Sends `count` messages as fast as backpressure allows. */
  flood(data: Buffer, count: number): Promise<void>;
}

/** Returns the answer to a message, if it has one. */
export type Respond = (message: Uint8Array) => Uint8Array | undefined;

export interface Contender {
  /** Resolves to its address. */
  serve(spec: Spec, respond: Respond): Promise<string>;
  connect(spec: Spec, address: string, server: ChildProcess): Promise<Client>;
}

/** Turns "write now, be called later" into a round trip. */
export class Answers {
  private resolve: ((answer: Uint8Array) => void) | undefined;

  readonly deliver = (answer: Uint8Array): void => this.resolve?.(answer);

  next(): Promise<Uint8Array> {
    return new Promise((resolve) => {
      this.resolve = resolve;
    });
  }
}
