import { checkName, checkOptions } from '../base/arguments.js';
import { invalidArgument } from '../base/errors.js';
import { type Codec, type CodecName, Coder } from './codec.js';

/** What a service's type must be: methods with one argument at most. Either that or the result may be an async iterable. */
export type Methods<S> = { [K in keyof S]: (argument: never) => unknown };

/** Options of {@link defineService}. */
export interface ServiceOptions<S = unknown> {
  /** What is served. Without it, an object literal serves its own functions, and an instance of a class is refused. */
  methods?: { readonly [K in keyof S]-?: true };
  /** The default, `'clone'`, carries what `structuredClone` does, and Buffers. `'v8'` is another name for it. */
  codec?: CodecName | Codec;
}

declare const signatures: unique symbol;

/** A name and a codec, for the methods that the type `S` describes. Both ends import the same one. */
export class Service<S> {
  /** Exists only for the compiler. */
  declare readonly [signatures]: (methods: S) => S;
  /** Its methods are called `name.method`. */
  readonly name: string;
  /** @internal */
  readonly coder: Coder;
  /** @internal */
  readonly served: readonly string[] | undefined;

  /** @internal */
  constructor(name: string, coder: Coder, served: readonly string[] | undefined) {
    this.name = name;
    this.coder = coder;
    this.served = served;
  }
}

function namesOf(methods: unknown): string[] {
  const entries = typeof methods === 'object' && methods && !Array.isArray(methods) ? Object.entries(methods) : [];
  if (entries.length === 0) throw invalidArgument('methods', methods, 'an object such as { get: true }');
  for (const [name, value] of entries) if (value !== true) throw invalidArgument(`methods.${name}`, value, 'true');
  return entries.map(([name]) => name);
}

/** Describes a typed service, for {@link Runtime.serve} at one end and `use` at the other. */
export function defineService<S extends Methods<S>>(name: string, options?: ServiceOptions<S>): Service<S> {
  const { methods, codec = 'clone' } = checkOptions(options, ['methods', 'codec']);
  return new Service(checkName('name', name), new Coder(codec), methods === undefined ? undefined : namesOf(methods));
}

/** Not by `instanceof`: a shared package of definitions may bring a ringlane of its own. */
export function checkService<S>(service: Service<S>): Service<S> {
  if (typeof service?.coder?.encode !== 'function')
    throw invalidArgument('service', service, 'what defineService returns');
  return service;
}
