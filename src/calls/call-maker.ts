import { checkBoolean, checkName, checkOptions, checkSignal, checkTimeout } from '../base/arguments.js';
import { Gather, type Payload } from '../base/gather.js';
import { Abandonable } from '../channel/abandonable.js';
import { BaseItems, type Items } from '../channel/item-reader.js';
import { ignore, isRevocable } from '../channel/sender.js';
import { discard } from '../memory/claim.js';
import { loanIn, type MaybeBorrowing } from '../memory/loan.js';
import { LoanSite, Origin } from '../memory/origin.js';
import { ownCopy } from '../memory/slab.js';
import { INLINE_BYTES } from '../protocol/frames.js';
import { AnswerItems } from './answer-items.js';
import { blockFor } from './blocking-call.js';
import {
  type Answer,
  type Call,
  type CallInput,
  type CallOptions,
  type Carrier,
  carry,
  type Decode,
  inputOf,
  isStreaming,
  type Reply,
  sizeOf,
} from './call.js';
import { checkMeta } from './envelope.js';
import { interceptBlocking, interceptCall } from './intercepted-call.js';
import type { Interceptors } from './interceptors.js';
import { ItemSource } from './item-source.js';

/** Options of {@link Client.call} and {@link Client.callStream}. */
export interface ClientCallOptions extends CallOptions {
  /**
   * Says that running the call twice does no harm, so it is repeated if its server is lost, up to five runs in all. A
   * call with a loan is never repeated, since a handler may have changed the loan. It still moves to another server,
   * loan and all, if no handler has seen it.
   */
  idempotent?: boolean;
}

/** Options of {@link Client.callSync}. */
export type ClientSyncCallOptions = Omit<ClientCallOptions, 'signal'>;

const PEER_SYNC_KEYS = ['timeout', 'meta', 'borrow'] as const;
const CLIENT_SYNC_KEYS = [...PEER_SYNC_KEYS, 'idempotent'] as const;
const PEER_KEYS = ['signal', ...PEER_SYNC_KEYS] as const;
const CLIENT_KEYS = ['signal', ...CLIENT_SYNC_KEYS] as const;

/** What a peer and a client share: the way from the application's arguments, through the interceptors, to a carrier. */
export class CallMaker {
  /** The methods of typed services that are known to give no stream. */
  readonly unary = new Set<string>();
  private readonly keys: readonly (keyof ClientCallOptions)[];
  private readonly syncKeys: readonly (keyof ClientCallOptions)[];
  private readonly site = new LoanSite();
  private lastMethod: string | undefined = undefined;

  /** A client has no `peer`. */
  constructor(
    private readonly carrier: Carrier,
    private readonly interceptors: Interceptors,
    private readonly peer: object | undefined,
    private readonly defaultTimeout: number = Infinity,
  ) {
    this.keys = peer ? PEER_KEYS : CLIENT_KEYS;
    this.syncKeys = peer ? PEER_SYNC_KEYS : CLIENT_SYNC_KEYS;
  }

  call(
    method: string,
    data: CallInput | undefined,
    options: MaybeBorrowing<ClientCallOptions> | undefined,
  ): Promise<Reply> {
    try {
      return this.send(this.check(method, data, options, undefined, false), data) as Promise<Reply>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** For a typed service, whose bytes are nobody else's. It may throw. `decode` runs user code if it is `custom`. */
  callTyped(
    method: string,
    data: CallInput,
    options: ClientCallOptions | undefined,
    decode: Decode<unknown>,
    { custom, clones }: { readonly custom: boolean; readonly clones: boolean },
  ): Promise<unknown> {
    const call = this.check(method, data, options, undefined, false);
    call.cloned = clones;
    const streams = isStreaming(call);
    if (streams || custom || call.signal || this.interceptors.call.length > 0)
      return ((streams ? this.send(call, data) : this.dispatch(call, data)) as Promise<Buffer>).then(decode);
    return carry(this.carrier, call, decode);
  }

  callSync(method: string, data: CallInput | undefined, options: MaybeBorrowing<ClientCallOptions> | undefined): Reply {
    const call = this.check(method, data, options, undefined, true);
    const steps = this.interceptors.call;
    return steps.length === 0
      ? blockFor(this.carrier, call)
      : interceptBlocking(steps, this.carrier, this.peer, call, data);
  }

  /** A streaming call, and what its handler turns out to give. It throws for a bad argument, and the loop all else. */
  open(
    method: string,
    data: CallInput | undefined,
    options: MaybeBorrowing<ClientCallOptions> | undefined,
    cloned: boolean = false,
  ): { answer: Promise<Answer>; items: Items<Reply> } {
    const leaving = new AbortController();
    const call = this.check(method, data, options, leaving.signal, false);
    call.cloned = cloned;
    const answer = new Promise<Answer>((resolve) => resolve(this.send(call, data)));
    return { answer, items: new Abandonable(new AnswerItems(answer, call.signal, leaving)) };
  }

  /** `checkOptions` sees every kind of object, so V8 leaves it slow. The commonest keys are let through here. */
  private checkKeys<T extends MaybeBorrowing<ClientCallOptions>>(
    options: T | undefined,
    blocking: boolean,
  ): Partial<T> {
    let common = typeof options === 'object' && options !== null && !ArrayBuffer.isView(options);
    if (common) for (const key in options) common &&= key === 'timeout' || key === 'meta' || key === 'borrow';
    return common ? (options as T) : checkOptions(options, blocking ? this.syncKeys : this.keys);
  }

  /** Nothing is given up unless every argument is good. */
  private check(
    method: string,
    data: unknown,
    options: MaybeBorrowing<ClientCallOptions> | undefined,
    left: Call['left'],
    blocking: boolean,
  ): Call {
    const { timeout, meta, signal, idempotent, borrow } = this.checkKeys(options, blocking);
    if (method !== this.lastMethod || method === undefined) this.lastMethod = checkName('method', method);
    if (signal?.aborted !== true) checkSignal(signal);
    const limit = timeout === undefined ? this.defaultTimeout : checkTimeout(timeout);
    const strings = meta === undefined ? undefined : checkMeta(meta);
    const repeats = idempotent !== undefined && checkBoolean('idempotent', idempotent);
    const borrows = borrow !== undefined && checkBoolean('borrow', borrow);
    const loan = loanIn(data);
    const input = loan ? loan.take() : inputOf(data);
    return {
      method,
      timeout: limit,
      since: 0,
      meta: strings,
      signal,
      idempotent: repeats,
      left,
      blocking,
      cloned: false,
      input,
      given: loan !== undefined,
      // A stream's origin is kept for as long as the stream lasts.
      borrow: borrows ? (left ? new Origin(this.open).settle() : this.site.origin(this.call)) : undefined,
      size: sizeOf(input),
    };
  }

  private send(call: Call, data: CallInput | undefined): Promise<Answer> {
    const { input } = call;
    if (!(input instanceof ItemSource)) {
      if (call.given || !this.mustCopy(input, data)) return this.dispatch(call, data);
      call.input = input instanceof Gather ? input.join() : ownCopy(input);
      return this.dispatch(call, call.input);
    }
    const answer = new Promise<Answer>((resolve) => resolve(this.dispatch(call, input.iterable as CallInput)));
    // A call that never started has not touched its input, which may hold a file open.
    const close = (): Promise<void> => input.close().catch(ignore);
    return answer.then(
      (result) => {
        if (!(result instanceof BaseItems)) void close();
        return result;
      },
      (error: unknown) => {
        void close();
        throw error;
      },
    );
  }

  /** Borrowed data may be gone, and a small Buffer reused, by the time an interceptor, a server or a repeat is ready for it. */
  private mustCopy(input: Payload, data: unknown): boolean {
    if (!this.carrier.readsLate || input.length > INLINE_BYTES) return isRevocable(input);
    return typeof data === 'object';
  }

  private dispatch(call: Call, data: CallInput | undefined): Promise<Answer> {
    const steps = this.interceptors.call;
    try {
      checkSignal(call.signal);
      return steps.length === 0 ? carry(this.carrier, call) : interceptCall(steps, this.carrier, this.peer, call, data);
    } catch (error) {
      discard(call.input);
      throw error;
    }
  }
}
