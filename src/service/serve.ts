import { Buffer } from 'node:buffer';
import { checkOptions } from '../base/arguments.js';
import { invalidArgument } from '../base/errors.js';
import type { HandleOptions, Handlers, Run } from '../rpc/handlers.js';
import { MappedItems } from '../rpc/mapped-items.js';
import { isStreamed, type Streamed } from '../rpc/source.js';
import type { Coder } from './codec.js';
import { checkService, type Service } from './service.js';

/** Options of {@link Runtime.serve}. They hold for each method. */
export type ServeOptions = Pick<HandleOptions, 'concurrency'>;

type Given<R> = [R] extends [AsyncIterable<infer Item>] ? Streamed<Item> : R;

/** The methods of a service, as its server writes them. Each gets a context of type `C` after its argument. */
export type Implementing<S, C> = {
  [K in keyof S]: S[K] extends (...args: infer A) => infer R
    ? (argument: A extends [] ? undefined : A[0], context: C) => Given<Awaited<R>> | Promise<Given<Awaited<R>>>
    : never;
};

type Method = (argument: unknown, context: unknown) => unknown;

/** Its own functions and those of its class, but not those that every object has. Getters are not run. */
function methodsOf(implementation: object): Map<string, Method> {
  const methods = new Map<string, Method>();
  const isRoot = (level: object): boolean => level !== implementation && !Object.getPrototypeOf(level);
  for (let level = implementation; level && !isRoot(level); level = Object.getPrototypeOf(level)) {
    for (const name of Object.getOwnPropertyNames(level)) {
      const { value } = Object.getOwnPropertyDescriptor(level, name) as PropertyDescriptor;
      const isConstructor = name === 'constructor' && level !== implementation;
      if (typeof value === 'function' && !isConstructor && !methods.has(name))
        methods.set(name, value.bind(implementation));
    }
  }
  return methods;
}

function handlerOf(coder: Coder, name: string, method: Method): Run {
  const encode = (result: unknown): unknown =>
    isStreamed(result)
      ? new MappedItems(result, (item) => coder.encode(item, 'an item', name))
      : coder.encode(result, 'the result', name);
  return (input, context): unknown => {
    const argument =
      input instanceof Buffer
        ? coder.decode(input, 'the argument', name)
        : new MappedItems(input as AsyncIterable<Buffer>, (item) => coder.decode(item, 'an item', name));
    const result = method(argument, context) as Promise<unknown> | undefined;
    return typeof result?.then === 'function' ? Promise.resolve(result).then(encode) : encode(result);
  };
}

/** Adds all of the service's handlers, or none. Returns the function that removes them. */
export function serve<S>(
  handlers: Handlers,
  service: Service<S>,
  implementation: object,
  options?: ServeOptions,
): () => void {
  const { name, coder } = checkService(service);
  const { concurrency } = checkOptions(options, ['concurrency']);
  const methods = typeof implementation === 'object' ? methodsOf(implementation) : undefined;
  if (!methods?.size) throw invalidArgument('implementation', implementation, 'an object with methods');
  const removers: (() => void)[] = [];
  const remove = (): void => {
    for (const each of removers) each();
  };
  try {
    for (const [key, method] of methods) {
      removers.push(
        handlers.register(`${name}.${key}`, 'either', concurrency, handlerOf(coder, `${name}.${key}`, method)),
      );
    }
  } catch (error) {
    remove();
    throw error;
  }
  return remove;
}
