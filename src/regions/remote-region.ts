import { Buffer } from 'node:buffer';
import { checkInteger, limitsIn, type WaitOptions, withoutOptions } from '../base/arguments.js';
import { asBuffer, type Data, toBytes } from '../base/bytes.js';
import { invalidArgument, RinglaneError } from '../base/errors.js';
import type { Attachment } from '../link/accessor.js';
import { done, doneWith } from '../loop/pump.js';
import { Outcome, Verb } from '../protocol/remote-layout.js';
import type { AccessOptions, Attacher } from './attacher.js';
import { MappedRegion, SLICE_BYTES } from './mapped.js';

const NAMES = { [Verb.Get]: 'get', [Verb.Put]: 'put', [Verb.FetchAdd]: 'fetchAdd', [Verb.CompareSwap]: 'compareSwap' };
type AccessVerb = keyof typeof NAMES;

function checkWord(name: string, value: unknown): bigint {
  if (typeof value === 'bigint' && (BigInt.asIntN(64, value) === value || BigInt.asUintN(64, value) === value))
    return value;
  throw invalidArgument(name, value, 'a bigint that fits in 64 bits');
}

/**
 * A peer's exposed memory. The owner's JavaScript takes no part in any access. Accesses that are under way together may
 * take effect in any order. One that rejects after it has begun may have taken effect, in whole or in part.
 *
 * An access is carried in one of three ways:
 * - If the region is mapped, by loads and stores.
 * - Over a `oneSided` link, by the RDMA device. That leaves out atomics unless it has `deviceAtomics`, and any region
 *   that could not be registered.
 * - Otherwise, by a request to the owner's progress thread, which checks every bound.
 *
 * The first and the last never tear an aligned word, and their atomics are atomic with each other and with the owner's
 * `Atomics`. The device's are atomic only with others through the same device of the owner's.
 */
export class RemoteRegion implements Disposable, AsyncDisposable {
  readonly byteLength: number;
  /** Whether the owner allows `put` and atomics. */
  readonly writable: boolean;
  readonly #attacher: Attacher;
  readonly #attachment: Attachment;
  readonly #mapped: MappedRegion | undefined;
  readonly #running = new Set<Promise<unknown>>();
  #closing: Promise<void> | undefined = undefined;
  #view: Buffer | undefined = undefined;

  /** @internal */
  constructor(attacher: Attacher, attachment: Attachment) {
    const { size, writable, segments } = attachment;
    this.byteLength = size;
    this.writable = writable;
    this.#attacher = attacher;
    this.#attachment = attachment;
    this.#mapped = segments && new MappedRegion(segments.region, segments.status);
  }

  /**
   * The region itself, in a SharedArrayBuffer of exactly its size, or undefined if it is not mapped. It is mapped if
   * the peer `sharesMemory` and the region is all of one `alloc()`, since a mapping would show the rest. Of several
   * open regions on the same memory, only the first to be attached is mapped.
   *
   * What is written to a read-only view stays here, and that page then stops following the owner. `Atomics.wait` and
   * `waitAsync` see the word as it is when they start, and only this process's `notify` on the same buffer wakes them.
   *
   * Once either end has closed, or the owner is lost, a view keeps its bytes, and its writes stay here. It may follow
   * the owner's writes until the owner closes the region too. If `view` is first read after that, it is undefined.
   */
  get view(): Buffer | undefined {
    if (!this.#closing) this.#view ??= this.#mapped?.view();
    return this.#view;
  }

  /** Fills `into` with the bytes from `offset` on, and resolves to it. */
  get<T extends ArrayBufferView>(offset: number, into: T, options?: AccessOptions): Promise<T> {
    try {
      return (
        this.#move(Verb.Get, offset, asBuffer('into', into), limitsIn(options))?.then(() => into) ?? doneWith(into)
      );
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Resolves once the bytes are visible at the owner. */
  put(offset: number, data: Data, options?: AccessOptions): Promise<void> {
    try {
      return this.#move(Verb.Put, offset, asBuffer('data', toBytes(data)), limitsIn(options)) ?? done();
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /**
   * Adds `value`, signed or not, to the 64-bit word at `offset`, a multiple of 8. Resolves to its old value, unsigned.
   */
  fetchAdd(offset: number, value: bigint, options?: AccessOptions): Promise<bigint> {
    try {
      return this.#atomic(Verb.FetchAdd, offset, checkWord('value', value), 0n, limitsIn(options));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Stores `value` in such a word if that holds `expected`. Resolves to its old value, unsigned. */
  compareSwap(offset: number, expected: bigint, value: bigint, options?: AccessOptions): Promise<bigint> {
    try {
      const [operand, replacement] = [checkWord('expected', expected), checkWord('value', value)];
      return this.#atomic(Verb.CompareSwap, offset, operand, replacement, limitsIn(options));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Refuses new accesses, and resolves once those under way have settled. */
  close(...none: []): Promise<void> {
    const detach = (): void => this.#attacher.detach(this.#attachment);
    return withoutOptions('close', none, () => (this.#closing ??= Promise.allSettled(this.#running).then(detach)));
  }

  /** The same as {@link close}, without waiting. */
  [Symbol.dispose](): void {
    void this.close();
  }

  /** The same as {@link close}. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Returns undefined if it is done already. */
  #move(verb: Verb.Get | Verb.Put, offset: number, local: Buffer, limits: WaitOptions): Promise<void> | undefined {
    const { length } = local;
    const mapped = this.#mapped;
    if (!this.#allows(verb, offset, length)) throw this.#refusal(verb, offset, length);
    if (length === 0 || (length <= SLICE_BYTES && mapped?.move(verb, offset, local))) return undefined;
    return this.#ask(verb, offset, local, limits);
  }

  #atomic(
    verb: AccessVerb,
    offset: number,
    operand: bigint,
    replacement: bigint,
    limits: WaitOptions,
  ): Promise<bigint> {
    if (!this.#allows(verb, offset, 8)) throw this.#refusal(verb, offset, 8);
    if (offset % 8 !== 0) throw invalidArgument('offset', offset, 'a multiple of 8');
    const old = this.#mapped?.atomic(verb, offset, operand, replacement);
    if (old !== undefined) return doneWith(old);
    const words = BigUint64Array.of(replacement, operand);
    return this.#ask(verb, offset, Buffer.from(words.buffer), limits).then(() => words[0]);
  }

  #ask(verb: AccessVerb, offset: number, local: Buffer, limits: WaitOptions): Promise<void> {
    const access = { verb, attachment: this.#attachment, offset, local };
    const promise = this.#attacher.access(NAMES[verb], limits, access, this.#mapped);
    this.#running.add(promise);
    return promise.finally(() => this.#running.delete(promise));
  }

  #allows(verb: Verb, offset: number, length: number): boolean {
    const { size, writable } = this.#attachment;
    const inside = Number.isInteger(offset) && offset >= 0 && offset + length <= size;
    return inside && (verb === Verb.Get || writable) && !this.#closing && !this.#attacher.connection.refusal;
  }

  #refusal(verb: AccessVerb, offset: number, length: number): RinglaneError {
    checkInteger('offset', offset, 0, Number.MAX_SAFE_INTEGER);
    const { size, writable } = this.#attachment;
    if (this.#closing) return new RinglaneError('ERR_CLOSED', 'the remote region was closed here');
    if (this.#attacher.connection.refusal) return this.#attacher.connection.refusal;
    if (verb !== Verb.Get && !writable) return this.#attacher.errorFor(Outcome.ReadOnly);
    const problem = `${NAMES[verb]} of ${length} bytes at offset ${offset} is out of bounds: the region has ${size}`;
    return new RinglaneError('ERR_OUT_OF_BOUNDS', problem);
  }
}
