import { checkName, checkOptions } from '../base/arguments.js';
import { invalidArgument } from '../base/errors.js';
import { type Codec, Coder } from './codec.js';

/** What a service's type must be: methods with one argument at most. Either that or the result may be an async iterable. */
export type Methods<S> = { [K in keyof S]: (argument: never) => unknown };

/** Options of {@link defineService}. */
export interface ServiceOptions {
  /** `'json'` by default. `'v8'` also carries Buffers, Dates, Maps, bigints and cycles. */
  codec?: 'json' | 'v8' | Codec;
}

declare const methods: unique symbol;

/** A name and a codec, for the methods that the type `S` describes. Both ends import the same one. */
export class Service<S> {
  /** Exists only for the compiler. */
  declare readonly [methods]: (methods: S) => S;
  /** Its methods are called `name.method`. */
  readonly name: string;
  /** @internal */
  readonly coder: Coder;

  /** @internal */
  constructor(name: string, coder: Coder) {
    this.name = name;
    this.coder = coder;
  }
}

/** Describes a typed service, for {@link Runtime.serve} at one end and `use` at the other. */
export function defineService<S extends Methods<S>>(name: string, options?: ServiceOptions): Service<S> {
  const { codec = 'json' } = checkOptions(options, ['codec']);
  return new Service(checkName('name', name), new Coder(codec));
}

/** Not by `instanceof`: a shared package of definitions may bring a ringlane of its own. */
export function checkService<S>(service: Service<S>): Service<S> {
  if (typeof service?.coder?.encode !== 'function')
    throw invalidArgument('service', service, 'what defineService returns');
  return service;
}
