import { Buffer } from 'node:buffer';
import { checkBoolean, checkName, checkOptions, checkSignal, checkTimeout } from '../base/arguments.js';
import { Gather } from '../base/gather.js';
import { Abandonable } from '../channel/abandonable.js';
import type { Items } from '../channel/item-reader.js';
import { ignore, isRevocable } from '../channel/sender.js';
import { now } from '../loop/timers.js';
import { ownCopy } from '../memory/slab.js';
import { AnswerItems } from './answer-items.js';
import { type Answer, type Call, type CallInput, type CallOptions, type Carrier, inputOf, sizeOf } from './call.js';
import { checkMeta } from './envelope.js';
import { chain, type Interceptors, type OutgoingRequest, toBuffer } from './interceptors.js';
import { ItemSource, isStreamed } from './item-source.js';
import { MappedItems } from './mapped-items.js';

/** Options of {@link Client.call} and {@link Client.callStream}. */
export interface ClientCallOptions extends CallOptions {
  /** Says that running the call twice does no harm, so it is repeated if its server is lost. */
  idempotent?: boolean;
}

const PEER_KEYS = ['signal', 'timeout', 'meta'] as const;
const CLIENT_KEYS = [...PEER_KEYS, 'idempotent'] as const;

/** What a peer and a client share: the way from the application's arguments, through the interceptors, to a carrier. */
export class CallMaker {
  /** The methods of typed services that are known to give no stream. */
  readonly unary = new Set<string>();
  private readonly keys: readonly (keyof ClientCallOptions)[];
  private lastMethod: string | undefined = undefined;

  /** A client has no `peer`. */
  constructor(
    private readonly carrier: Carrier,
    private readonly interceptors: Interceptors,
    private readonly peer: object | undefined,
  ) {
    this.keys = peer ? PEER_KEYS : CLIENT_KEYS;
  }

  call(method: string, data: CallInput | undefined, options: ClientCallOptions | undefined): Promise<Buffer> {
    try {
      return this.send(this.check(method, data, options, undefined), data) as Promise<Buffer>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** A streaming call, and what its handler turns out to give. It throws for a bad argument, and the loop all else. */
  open(
    method: string,
    data: CallInput | undefined,
    options: ClientCallOptions | undefined,
  ): { answer: Promise<Answer>; items: Items<Buffer> } {
    const leaving = new AbortController();
    const call = this.check(method, data, options, leaving.signal);
    const answer = new Promise<Answer>((resolve) => resolve(this.send(call, data)));
    return { answer, items: new Abandonable(new AnswerItems(answer, call.signal, leaving)) };
  }

  private check(method: string, data: unknown, options: ClientCallOptions | undefined, left: Call['left']): Call {
    const { timeout, meta, signal, idempotent } = checkOptions(options, this.keys);
    if (method !== this.lastMethod || method === undefined) this.lastMethod = checkName('method', method);
    if (signal?.aborted !== true) checkSignal(signal);
    const input = inputOf(data);
    return {
      method,
      timeout: checkTimeout(timeout),
      since: 0,
      meta: meta === undefined ? undefined : checkMeta(meta),
      signal,
      idempotent: idempotent !== undefined && checkBoolean('idempotent', idempotent),
      left,
      input,
      size: sizeOf(input),
    };
  }

  private send(call: Call, data: CallInput | undefined): Promise<Answer> {
    const { input } = call;
    if (!(input instanceof ItemSource)) {
      if (!isRevocable(input)) return this.dispatch(call, data);
      // Borrowed data may be gone by the time an interceptor, a server or a repeat is ready for it.
      const kept = input instanceof Gather ? input.join() : ownCopy(input);
      return this.dispatch({ ...call, input: kept }, kept);
    }
    const answer = new Promise<Answer>((resolve) => resolve(this.dispatch(call, input.iterable as CallInput)));
    // A call that never started has not touched its input, which may hold a file open.
    const close = (): Promise<void> => input.close().catch(ignore);
    return answer.then(
      (result) => {
        if (result instanceof Buffer) void close();
        return result;
      },
      (error: unknown) => {
        void close();
        throw error;
      },
    );
  }

  private dispatch(call: Call, data: CallInput | undefined): Promise<Answer> {
    checkSignal(call.signal);
    return this.interceptors.call.length === 0 ? this.carrier.send(call) : this.intercept(call, data);
  }

  private async intercept(call: Call, data: CallInput | undefined): Promise<Answer> {
    const { method, signal, left, idempotent } = call;
    const since = now();
    let onEnded: (error?: unknown) => void = ignore;
    const request: OutgoingRequest<object> = {
      ...{ method, data, signal },
      peer: this.peer,
      meta: { ...call.meta },
      timeout: call.timeout === Infinity ? undefined : call.timeout,
      ended: new Promise((resolve) => (onEnded = resolve)),
    };
    const last = (changed: OutgoingRequest<object>): Promise<Answer> => {
      const meta = checkMeta(changed.meta);
      checkSignal(changed.signal);
      left?.throwIfAborted();
      const input = changed.data === data ? call.input : inputOf(changed.data);
      return this.carrier.send({
        ...{ method, since, left, idempotent, input },
        size: changed.data === data ? call.size : sizeOf(input),
        timeout: checkTimeout(changed.timeout),
        meta: Object.keys(meta).length > 0 ? meta : undefined,
        signal: changed.signal,
      });
    };
    try {
      const result = await chain(this.interceptors.call, request, last);
      const name = "an interceptor's result";
      if (left && isStreamed(result)) return new MappedItems(result, (item) => toBuffer(item, name), onEnded);
      const answer = toBuffer(result === undefined ? '' : result, name);
      onEnded();
      return answer;
    } catch (error) {
      onEnded(error === left?.reason ? undefined : error);
      throw error;
    }
  }
}
