import { Buffer } from 'node:buffer';
import { invalidArgument } from '../base/errors.js';
import { AnswerItems } from '../calls/answer-items.js';
import type { CallInput } from '../calls/call.js';
import type { CallMaker, ClientCallOptions } from '../calls/call-maker.js';
import { isStreamed, type Streamed } from '../calls/item-source.js';
import { MappedItems } from '../calls/mapped-items.js';
import type { Items } from '../channel/item-reader.js';
import { ignore } from '../channel/sender.js';
import type { Coder } from './codec.js';
import { checkService, type Service } from './service.js';

/** `await` and JSON.stringify look for these on any object, and must not make a call. */
type Reserved = 'then' | 'toJSON';
type Sent<A extends unknown[]> = A extends []
  ? [argument?: undefined]
  : { [I in keyof A]: 0 extends 1 & A[I] ? A[I] : [A[I]] extends [AsyncIterable<infer Item>] ? Streamed<Item> : A[I] };
type Received<R> = 0 extends 1 & R ? Promise<R> : [R] extends [AsyncIterable<infer Item>] ? Items<Item> : Promise<R>;

/**
 * The methods of a service, as its caller sees them. Each takes options of type `O` after its argument.
 *
 * There is no `then` and no `toJSON`, so that `await` and `JSON.stringify` make no call. Types are gone at run time, so
 * a method's calls go as streaming calls until one has been answered without a stream. Until then, a failure that
 * nobody awaits is no unhandled rejection.
 */
export type ServiceProxy<S, O> = {
  readonly [K in Exclude<keyof S, Reserved>]: S[K] extends (...args: infer A) => infer R
    ? (...args: [...Sent<A>, options?: O]) => Received<Awaited<R>>
    : never;
};

type RemoteMethod = (argument?: unknown, options?: ClientCallOptions) => unknown;

function remoteMethod(calls: CallMaker, coder: Coder, method: string): RemoteMethod {
  const decodeResult = (data: Buffer): unknown => coder.decode(data, 'the result', method, true);
  const decodeItem = (data: Buffer): unknown => coder.decode(data, 'an item', method, true);
  const encode = (argument: unknown): CallInput =>
    isStreamed(argument)
      ? new MappedItems(argument, (item) => coder.encode(item, 'an item', method))
      : coder.encode(argument, 'the argument', method);

  /**
   * The types are gone, so only the server knows whether a method gives a stream. Until it has answered with none, a call
   * goes as a streaming call, and what it returns can be both awaited and iterated.
   */
  const either = ({ answer, items }: ReturnType<CallMaker['open']>): unknown => {
    const decoded = new MappedItems(items as Items<Buffer>, decodeItem);
    const result = answer.then((given) => {
      if (!(given instanceof Buffer)) return decoded;
      calls.unary.add(method);
      return decodeResult(given);
    });
    result.catch(ignore);
    return Object.assign(result, {
      next: () => decoded.next(),
      forEach: (visit: (item: unknown) => unknown) => decoded.forEach(visit),
      return: () => decoded.return(),
      [Symbol.asyncIterator]: () => decoded,
      [Symbol.asyncDispose]: () => decoded[Symbol.asyncDispose](),
    });
  };

  return (argument, options): unknown => {
    const unary = calls.unary.has(method);
    try {
      if (options?.borrow)
        throw invalidArgument('borrow', options.borrow, 'false for a typed service, which decodes its results');
      if (unary) return calls.callTyped(method, encode(argument), options, decodeResult, coder);
      return either(calls.open(method, encode(argument), options, coder.clones));
    } catch (error) {
      const answer = Promise.reject(error);
      return unary ? answer : either({ answer, items: new AnswerItems(answer, undefined, new AbortController()) });
    }
  };
}

export function proxyOf<S, C, O>(calls: CallMaker, service: Service<S, C>): ServiceProxy<C, O> {
  const { name, coder } = checkService(service);
  const made = new Map<string | symbol, RemoteMethod | undefined>([
    ['then', undefined],
    ['toJSON', undefined],
    [Symbol.toPrimitive, (): string => `[service ${name}]`],
  ]);
  const get = (_target: object, key: string | symbol): RemoteMethod | undefined => {
    const known = made.get(key);
    if (known || typeof key !== 'string' || made.has(key)) return known;
    made.set(key, remoteMethod(calls, coder, `${name}.${key}`));
    return made.get(key);
  };
  return new Proxy(Object.freeze(Object.create(null)), { get });
}
