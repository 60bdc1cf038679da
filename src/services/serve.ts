import type { Buffer } from 'node:buffer';
import { checkOptions } from '../base/arguments.js';
import { invalidArgument, RinglaneError } from '../base/errors.js';
import type { Context } from '../calls/context.js';
import type { HandleOptions, Handlers, RunHandler } from '../calls/handlers.js';
import { isStreamed, type Streamed } from '../calls/item-source.js';
import { MappedItems } from '../calls/mapped-items.js';
import { handOver, isThenable } from '../loop/turnstile.js';
import type { Coder } from './codec.js';
import { type InputSchemas, ValidItems, validate } from './schema.js';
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

type ServedMethod = (argument: unknown, context: unknown) => unknown;

/** Not by `Object.prototype`, since each realm has its own. */
function isRoot(prototype: object | null): boolean {
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** A class has helpers, which `private` hides only from the compiler. So only a literal speaks for itself. */
function ownFunctions(service: string, implementation: object): string[] {
  if (!isRoot(Object.getPrototypeOf(implementation))) {
    throw new RinglaneError(
      'ERR_INVALID_ARGUMENT',
      `the implementation of '${service}' is an instance of a class, whose helpers a peer could call too; ` +
        `list what is served, as in defineService('${service}', { methods: { get: true } })`,
    );
  }
  // Getters are not run.
  const descriptors = Object.entries(Object.getOwnPropertyDescriptors(implementation));
  return descriptors.flatMap(([name, { value, enumerable }]) =>
    enumerable && typeof value === 'function' ? name : [],
  );
}

function methodOf(implementation: object, name: string): ServedMethod {
  const method: unknown = Reflect.get(implementation, name);
  // Every object inherits functions such as `toString`.
  if (typeof method !== 'function' || method === Reflect.get(Object.prototype, name))
    throw invalidArgument(`implementation.${name}`, method, 'a method of its own, since the service lists it');
  return method.bind(implementation);
}

function wrongShape(method: string, takes: string): RinglaneError {
  return new RinglaneError('ERR_INVALID_ARGUMENT', `'${method}' takes ${takes}`, {
    details: [{ message: takes, path: [] }],
  });
}

function handlerOf(coder: Coder, name: string, method: ServedMethod, schemas: InputSchemas | undefined): RunHandler {
  const [theArgument, anItem] = [`the argument of '${name}'`, `an item of '${name}'`];
  const encode = (result: unknown): unknown =>
    isStreamed(result)
      ? new MappedItems(result, (item) => coder.encode(item, 'an item', name))
      : coder.encode(result, 'the result', name);
  const run = (argument: unknown, context: Context<object>): unknown => {
    const result = method(argument, context);
    return isThenable(result) ? Promise.resolve(result).then(encode) : encode(result);
  };
  const withArgument = (argument: unknown, context: Context<object>): unknown => {
    if (!schemas) return run(argument, context);
    if (!schemas.argument) throw wrongShape(name, 'a stream of items, and not one value');
    let waited = false;
    const result = validate(schemas.argument, argument, theArgument, (output) => {
      if (!waited) return run(output, context);
      return handOver(() => {
        // A call that has been given up never starts.
        context.signal.throwIfAborted();
        return method(output, context);
      }, encode);
    });
    waited = true;
    return result;
  };
  return (input, context): unknown => {
    if (input instanceof Uint8Array) return withArgument(coder.decode(input, 'the argument', name), context);
    if (schemas && !schemas.items) throw wrongShape(name, 'one value, and not a stream of items');
    const items = new MappedItems(input as AsyncIterable<Buffer>, (item) => coder.decode(item, 'an item', name));
    return run(schemas?.items ? new ValidItems(items, schemas.items, anItem) : items, context);
  };
}

/** Adds all of the service's handlers, or none. Returns the function that removes them. */
export function serve<S, C>(
  handlers: Handlers,
  service: Service<S, C>,
  implementation: object,
  options?: ServeOptions,
): () => void {
  const { name, coder, served } = checkService(service);
  const { concurrency } = checkOptions(options, ['concurrency']);
  const isObject = typeof implementation === 'object' && implementation !== null;
  const keys = isObject ? [...(served?.keys() ?? ownFunctions(name, implementation))] : [];
  if (keys.length === 0) throw invalidArgument('implementation', implementation, 'an object with methods');
  const removers: (() => void)[] = [];
  const remove = (): void => {
    for (const each of removers) each();
  };
  try {
    for (const key of keys) {
      const handler = handlerOf(coder, `${name}.${key}`, methodOf(implementation, key), served?.get(key));
      removers.push(handlers.register(`${name}.${key}`, 'either', concurrency, handler));
    }
  } catch (error) {
    remove();
    throw error;
  }
  return remove;
}
