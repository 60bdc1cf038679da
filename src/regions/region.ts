import { addon } from '../addon/addon.js';
import { checkBoolean, checkOptions, withoutOptions } from '../base/arguments.js';
import { viewBytes } from '../base/bytes.js';
import { invalidArgument, RinglaneError } from '../base/errors.js';
import type { Driver } from '../engine/driver.js';
import type { Network } from '../net/network.js';
import { Command } from '../protocol/engine-layout.js';
import { newKey } from './key.js';

/** Options of {@link Runtime.expose}. */
export interface ExposeOptions {
  /** Whether peers may `put` and do atomics. Default false. */
  writable?: boolean;
}

function exposable(memory: unknown): Buffer {
  const bytes = viewBytes('memory', memory);
  // An empty buffer has no address to look up.
  if (bytes.buffer.byteLength > 0 && !addon().isExposable(bytes))
    throw invalidArgument('memory', memory, 'from alloc(), or a part of such memory');
  if (bytes.byteOffset % 8 === 0) return bytes;
  const problem = `memory must start at a multiple of 8 bytes, but its byteOffset is ${bytes.byteOffset}`;
  throw new RinglaneError('ERR_INVALID_ARGUMENT', problem);
}

/** Outside the constructor, so that a closed region does not keep its memory alive. */
function reclaimer(bytes: Buffer, token: Buffer): () => unknown {
  return () => addon().reclaim(bytes, token);
}

/** Memory that any peer with its key can reach, whatever this thread is doing. */
export class Region implements Disposable, AsyncDisposable {
  /** For {@link Peer.attach}. Send it in any message, to those who may have the memory. */
  readonly key: Buffer;
  readonly #drivers: readonly Driver[];
  readonly #token: Buffer;
  readonly #onClosing: () => void;
  /** Resolves when every engine has let go, and no peer can reach the memory. */
  readonly #revoked: Promise<unknown>;
  #closing: Promise<void> | undefined;

  /** @internal */
  constructor(network: Network, memory: unknown, options: ExposeOptions | undefined, onClosing: () => void) {
    const writable = Number(checkBoolean('writable', checkOptions(options, ['writable']).writable ?? false));
    const bytes = exposable(memory);
    const { key, token } = newKey(network.id);
    this.key = key;
    this.#token = token;
    this.#drivers = network.drivers;
    this.#onClosing = onClosing;
    const fields = { ...this.#name, start: addon().addressOf(bytes), size: bytes.length, writable };
    const expose = (driver: Driver): Promise<void> =>
      new Promise((resolve) => {
        const id = driver.newId();
        const onRevoked = (): void => {
          driver.ports.delete(id);
          resolve();
        };
        driver.ports.set(id, { onCompletion: onRevoked, onStopped: onRevoked });
        driver.command(Command.Expose, id, fields);
      });
    this.#revoked = Promise.all(this.#drivers.map(expose)).then(reclaimer(bytes, token));
    this.#settle();
  }

  /**
   * Kills the key at once: a peer that gets a message sent after this can start no access. Resolves when no peer reads
   * or writes the memory, not even one that was stopped. It waits only for peers over RDMA, and for those of this user
   * that have it mapped to write, until they have let go or are lost.
   *
   * If a peer has taken a `view`, another user has had it mapped, or a peer was lost with a writable mapping, the old
   * pages are left to them, and later regions on that memory are not mapped. Where such a peer could still write, that
   * takes as long as a copy, on the thread pool. It disturbs no thread that is using the memory.
   */
  close(...none: []): Promise<void> {
    return withoutOptions('close', none, () => (this.#closing ??= this.#close()));
  }

  /** The same as {@link close}, without waiting. */
  [Symbol.dispose](): void {
    void this.close();
  }

  /** The same as {@link close}. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  get #name(): { address: number; length: number } {
    return { address: addon().addressOf(this.#token), length: this.#token.length };
  }

  async #close(): Promise<void> {
    this.#onClosing();
    for (const driver of this.#drivers) driver.command(Command.Revoke, 0, this.#name);
    this.#settle();
    this.#drivers[0].hold(1);
    await this.#revoked.finally(() => this.#drivers[0].hold(-1));
  }

  /** What is sent next may leave by any of the engines, so all must know first. */
  #settle(): void {
    for (const driver of this.#drivers) driver.commit(1);
    for (const driver of this.#drivers) driver.handoff.settle();
  }
}
