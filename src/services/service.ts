import { checkName, checkOptions } from '../base/arguments.js';
import { invalidArgument } from '../base/errors.js';
import { type Codec, type CodecName, Coder } from './codec.js';
import { type InputSchemas, type Schema, schemasOf } from './schema.js';

/** What a service's type must be: methods with one argument at most. Either that or the result may be an async iterable. */
export type Methods<S> = { [K in keyof S]: (argument: never) => unknown };

type ArgumentOf<F> = F extends (argument: infer A) => unknown ? A : never;

/** What `methods` may have for a method whose handler takes an `A`. A bare schema serves for an argument or for items. */
type Listing<A> =
  | true
  | ([A] extends [AsyncIterable<infer Item>]
      ? Schema<unknown, Item> | { readonly items: Schema<unknown, Item> }
      : Schema<unknown, A> | { readonly argument: Schema<unknown, A> });

/** The `methods` of the service `S`. */
export type MethodList<S> = { readonly [K in keyof S]-?: Listing<ArgumentOf<S[K]>> };

type AnyMethodList = Readonly<
  Record<string, true | Schema | { readonly argument: Schema } | { readonly items: Schema }>
>;
type Side = 'input' | 'output';
type TypeOf<T, W extends Side> = T extends Schema ? NonNullable<T['~standard']['types']>[W] : never;

/** What a listing takes or gives. `A` is the argument that the service's type has, if it has one. */
type Checked<L, W extends Side, A> = L extends { readonly '~standard': unknown }
  ? [A] extends [AsyncIterable<unknown>]
    ? AsyncIterable<TypeOf<L, W>>
    : TypeOf<L, W>
  : L extends { readonly items: infer T }
    ? AsyncIterable<TypeOf<T, W>>
    : L extends { readonly argument: infer T }
      ? TypeOf<T, W>
      : A;

type Taking<A, R> = undefined extends A ? (argument?: A) => R : (argument: A) => R;

/** The methods that follow from schemas alone. */
export type SchemaMethods<M, W extends Side> = {
  -readonly [K in keyof M]: W extends 'input'
    ? Taking<Checked<M[K], W, unknown>, unknown>
    : M[K] extends true
      ? // biome-ignore lint/suspicious/noExplicitAny: nothing is known of it, so the handler may say what it takes.
        (argument: any) => unknown
      : (argument: Checked<M[K], W, unknown>) => unknown;
};

/** The methods of `S` for callers, who send what the schemas take. */
export type CallerMethods<S, M> = {
  [K in keyof S]: S[K] extends (argument: never) => infer R
    ? M[K & keyof M] extends true
      ? S[K]
      : Taking<Checked<M[K & keyof M], 'input', ArgumentOf<S[K]>>, R>
    : never;
};

/** Options of {@link defineService}. */
export interface ServiceOptions<S = unknown> {
  /**
   * What is served, each with `true` or a Standard Schema for its input. Without it, an object literal serves its own
   * functions, and an instance of a class is refused.
   *
   * A bare schema checks the argument, or each item if the caller sends a stream: a caller without the types can send
   * either. `{ argument: schema }` and `{ items: schema }` refuse the other kind. A schema may be asynchronous. With
   * zod 4.6, an asynchronous refinement runs twice, and if it throws, zod leaves an unhandled rejection.
   */
  methods?: MethodList<S>;
  /**
   * The default, `'clone'`, carries what `structuredClone` does, cycles and shared objects included. Its bytes are the
   * same in every version of Node, and `'v8'` is another name for it. It differs from `structuredClone` in these:
   * - A Buffer stays a Buffer, with memory of its own.
   * - Of a typed array or a DataView, only the bytes that it shows travel. The rest of its buffer arrives as zeros, or
   *   is cut off past 1 MiB. One over shared memory arrives as a copy.
   * - An error keeps its `code`, and loses its stack.
   * - A SharedArrayBuffer is refused, and so is an object of Node's own, such as a Blob, a KeyObject or a URL.
   *
   * With any codec, `undefined` is an empty message.
   */
  codec?: CodecName | Codec;
}

declare const signatures: unique symbol;

/** A name, a codec and any schemas. `S` has the methods for the server, and `C` for callers. Both ends import the same one. */
export class Service<S, C = S> {
  /** Exists only for the compiler. */
  declare readonly [signatures]: (served: S, called: C) => [S, C];
  /** Its methods are called `name.method`. */
  readonly name: string;
  /** @internal */
  readonly coder: Coder;
  /** @internal */
  readonly served: ReadonlyMap<string, InputSchemas | undefined> | undefined;

  /** @internal */
  constructor(name: string, coder: Coder, served: Service<S>['served']) {
    this.name = name;
    this.coder = coder;
    this.served = served;
  }
}

function listed(methods: unknown): Map<string, InputSchemas | undefined> {
  const entries = typeof methods === 'object' && methods && !Array.isArray(methods) ? Object.entries(methods) : [];
  if (entries.length === 0) throw invalidArgument('methods', methods, 'an object such as { get: true }');
  return new Map(entries.map(([name, value]) => [name, schemasOf(name, value)]));
}

/**
 * Describes a typed service, for {@link Runtime.serve} at one end and `use` at the other. Without type arguments,
 * callers send what the schemas take, the server gets what they give, and each result is a `Promise<unknown>`, even for
 * a stream.
 */
export function defineService<const M extends AnyMethodList>(
  name: string,
  options: Omit<ServiceOptions, 'methods'> & { methods: M },
): Service<SchemaMethods<M, 'output'>, SchemaMethods<M, 'input'>>;
/** With a type, which has the results too. Each schema must give what its method takes. */
export function defineService<S extends Methods<S>>(name: string, options?: ServiceOptions<S>): Service<S>;
/**
 * With the type of `methods` as well, for schemas that transform: callers send what the schemas take, and the server
 * gets what they give. Declare `methods` with `as const`, and pass `<S, typeof methods>`.
 */
export function defineService<S extends Methods<S>, M extends MethodList<S>>(
  name: string,
  options: Omit<ServiceOptions, 'methods'> & { methods: M },
): Service<S, CallerMethods<S, M>>;
export function defineService(name: string, options?: Omit<ServiceOptions, 'methods'> & { methods?: unknown }): object {
  const { methods, codec = 'clone' } = checkOptions(options, ['methods', 'codec']);
  return new Service(checkName('name', name), new Coder(codec), methods === undefined ? undefined : listed(methods));
}

/** Not by `instanceof`: a shared package of definitions may bring a ringlane of its own. */
export function checkService<S, C>(service: Service<S, C>): Service<S, C> {
  if (typeof service?.coder?.encode !== 'function')
    throw invalidArgument('service', service, 'what defineService returns');
  return service;
}
