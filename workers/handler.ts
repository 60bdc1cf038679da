// What a pool's threads run: it loads the user's module, and moves payloads instead of cloning them.
import { Buffer } from 'node:buffer';
import { parentPort, threadId } from 'node:worker_threads';
import { move, transferableSymbol, valueSymbol, workerData } from 'piscina';
import { clone, toBytes } from '../src/base/bytes.js';
import { describeThrown, type Thrown } from '../src/base/thrown.js';

export interface HandlerSource {
  url: string;
  /** For messages. */
  path: string;
  name: string;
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

/** What a thread tells its pool once loading has ended. The key keeps it apart from the module's own messages. */
export interface LoadReport {
  ringlaneThread: number;
  error: Thrown | undefined;
}

type Handler = (data: Buffer, context: Omit<HandlerTask, 'data'>) => unknown;
type Run = (task: HandlerTask) => Promise<unknown>;

async function load({ url, path, name }: HandlerSource): Promise<Handler> {
  const exports = await import(url).catch((cause: unknown) => {
    const thrown = describeThrown(cause);
    throw { ...thrown, message: `cannot load ${path}: ${thrown.message}` };
  });
  // The names of a CommonJS module are not always visible to import.
  const handler: unknown = exports[name] ?? exports.default?.[name];
  if (typeof handler !== 'function') throw new Error(`${path} exports no function named '${name}'`);
  return handler as Handler;
}

function send(answer: Uint8Array, input: ArrayBufferLike): unknown {
  // The module may keep any other memory: moving it would empty a cache, and sharing it would let the next call
  // overwrite this answer.
  const data = answer.buffer === input ? answer : clone(answer);
  return move({ [transferableSymbol]: [data.buffer], [valueSymbol]: { data } } as never);
}

async function run(handler: Handler, { data, meta, deadline }: HandlerTask): Promise<unknown> {
  try {
    const answer = await handler(Buffer.from(data.buffer, data.byteOffset, data.length), { meta, deadline });
    return answer === undefined ? {} : send(toBytes(answer, "the handler's result"), data.buffer);
  } catch (error) {
    return { error: describeThrown(error) };
  }
}

function report(error: Thrown | undefined): void {
  parentPort?.postMessage({ ringlaneThread: threadId, error } satisfies LoadReport);
}

// piscina awaits a default export that is a promise, before it takes the thread for ready.
export default load(workerData as HandlerSource).then(
  (handler): Run => {
    report(undefined);
    return (task) => run(handler, task);
  },
  (cause: unknown): Run => {
    const error = describeThrown(cause);
    report(error);
    return async () => ({ error });
  },
);
