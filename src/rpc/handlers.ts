import { checkInteger, checkOptions } from '../base/arguments.js';
import { invalidArgument, RinglaneError } from '../base/errors.js';
import type { Context } from './context.js';
import { checkMethod } from './envelope.js';
import { type ModuleHandler, Pool } from './pool.js';

/** Options of {@link Runtime.handle}. */
export interface HandleOptions {
  /** How many of one peer's calls of this method may run at once. Default 64. */
  concurrency?: number;
}

export interface Method {
  readonly name: string;
  readonly concurrency: number;
  readonly run: (data: Buffer, context: Context<object>) => unknown;
}

/** A runtime's methods, which all its peers can call. */
export class Handlers {
  readonly pools = new Map<string, Pool>();
  private readonly methods = new Map<string, Method>();

  get size(): number {
    return this.methods.size;
  }

  get(name: string): Method | undefined {
    return this.methods.get(name);
  }

  add(name: string, handler: unknown, options: HandleOptions | undefined): void {
    checkMethod(name);
    const { concurrency = 64 } = checkOptions(options, ['concurrency']);
    checkInteger('concurrency', concurrency, 1, 1 << 20);
    if (this.methods.has(name)) throw new RinglaneError('ERR_INVALID_ARGUMENT', `'${name}' already has a handler`);
    if (typeof handler === 'function') {
      this.methods.set(name, { name, concurrency, run: (data, context) => handler(data, context) });
    } else if (typeof handler === 'object' && handler !== null) {
      const pool = new Pool(handler as ModuleHandler);
      this.pools.set(name, pool);
      this.methods.set(name, { name, concurrency, run: (data, context) => pool.run(data, context) });
    } else {
      throw invalidArgument('handler', handler, 'a function, or { module, name, threads }');
    }
  }

  async destroy(): Promise<void> {
    await Promise.all(Array.from(this.pools.values(), (pool) => pool.destroy()));
  }
}
