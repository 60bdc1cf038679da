// What a pool's threads run: it loads the user's module, and then gives it calls.
import { AsyncResource } from 'node:async_hooks';
import { Buffer } from 'node:buffer';
import { createRequire } from 'node:module';
import { pathToFileURL } from 'node:url';
import type { MessagePort } from 'node:worker_threads';
import { move, transferableSymbol, valueSymbol } from 'piscina';
import { clone, toBytes } from '../src/base/bytes.js';
import { unlessItThrows } from '../src/base/errors.js';
import { describeFailure, describeThrown, type Thrown } from '../src/base/thrown.js';

export interface HandlerSource {
  url: string;
  /** The same as a path, or else the URL again. */
  path: string;
  name: string;
}

/** A thread's first task. It ends at once, and `report` later gets why loading failed, or undefined. */
export interface LoadTask {
  source: HandlerSource;
  report: MessagePort;
}

export interface HandlerTask {
  data: Uint8Array;
  meta: Readonly<Record<string, string>>;
  deadline: number | undefined;
}

export interface HandlerOutcome {
  data?: Uint8Array;
  /** Not an Error, which would lose its code between threads. */
  error?: Thrown;
}

type Handler = (data: Buffer, context: Omit<HandlerTask, 'data'>) => unknown;
type Namespace = Record<string, unknown>;

/** Each call's async context starts as a copy of this one, in which nothing runs. */
const origin = new AsyncResource('ringlane.pool');
let handler: Handler;

/** Like piscina, this takes what either `import` or `require` can, such as a folder, or a file that needs a hook. */
async function namespaceOf({ url, path }: HandlerSource): Promise<Namespace> {
  const require = createRequire(process.execPath);
  const found = unlessItThrows(() => pathToFileURL(require.resolve(path)));
  const { search, hash } = new URL(url);
  try {
    return await import(found ? found.href + search + hash : url);
  } catch (importError) {
    try {
      return { default: require(path) };
    } catch (requireError) {
      const [importCode, requireCode] = [importError, requireError].map((error) => (error as { code?: string })?.code);
      // Node 20 fails an assertion when it is asked to require an ES module that it could not import.
      const needsRequire = importCode === 'ERR_UNKNOWN_FILE_EXTENSION' && requireCode !== 'ERR_INTERNAL_ASSERTION';
      throw needsRequire ? requireError : importError;
    }
  }
}

async function exportOf(source: HandlerSource): Promise<unknown> {
  const namespace = await namespaceOf(source);
  // CommonJS has its exports under `default`. They have a `default` of their own if a compiler wrote them.
  for (const exports of [namespace, namespace.default as Namespace | undefined]) {
    const exported = await exports?.[source.name];
    if (typeof exported === 'function') return exported;
  }
  return undefined;
}

async function loadHandler(source: HandlerSource): Promise<Thrown | undefined> {
  const { path, name } = source;
  try {
    const exported = await exportOf(source);
    if (typeof exported !== 'function') return describeThrown(new Error(`${path} exports no function named '${name}'`));
    handler = exported as Handler;
    return undefined;
  } catch (cause) {
    return describeFailure(`cannot load ${path}`, cause);
  }
}

export function load({ source, report }: LoadTask): void {
  void loadHandler(source).then((failure) => report.postMessage(failure));
}

/**
 * The bytes of a result, in memory that the module does not have. It may keep any memory, its payload's too, so only what
 * it has passed to `Piscina.move` is taken from it, and only if that can be transferred.
 */
function take(result: unknown): Uint8Array {
  const movable = result as Record<symbol, unknown> | null;
  const given = movable?.[transferableSymbol];
  const bytes = toBytes(given ? movable[valueSymbol] : result, "the handler's result");
  const transfer = [bytes.buffer as ArrayBuffer];
  const moves = given && [given].flat().includes(bytes.buffer);
  return (moves ? unlessItThrows(() => structuredClone(bytes, { transfer })) : undefined) ?? clone(bytes);
}

export async function call({ data, meta, deadline }: HandlerTask): Promise<unknown> {
  const payload = Buffer.from(data.buffer, data.byteOffset, data.length);
  const scope = origin.runInAsyncScope(() => new AsyncResource('ringlane.call'));
  try {
    const returned = scope.runInAsyncScope(handler, undefined, payload, { meta, deadline });
    // Awaiting a plain result would let the module's other work change it first.
    const result = typeof (returned as Promise<unknown>)?.then === 'function' ? await returned : returned;
    if (result === undefined) return {};
    const taken = take(result);
    return move({ [transferableSymbol]: [taken.buffer], [valueSymbol]: { data: taken } } as never);
  } catch (error) {
    return { error: describeThrown(error) };
  }
}
