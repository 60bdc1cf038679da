// What a pool's threads run: it loads the user's module, and moves payloads instead of cloning them.
import { Buffer } from 'node:buffer';
import { fileURLToPath } from 'node:url';
import { move, transferableSymbol, valueSymbol, workerData } from 'piscina';
import { clone, toBytes } from '../src/base/bytes.js';
import { messageOf } from '../src/base/errors.js';

export interface HandlerSource {
  url: string;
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
  error?: { message: string; code: unknown };
}

type Handler = (data: Buffer, context: Omit<HandlerTask, 'data'>) => unknown;

let loading: Promise<Handler> | undefined;

async function load({ url, name }: HandlerSource): Promise<Handler> {
  const path = url.startsWith('file:') ? fileURLToPath(url) : url;
  const exports = await import(url).catch((cause: unknown) => {
    throw Object.assign(new Error(`cannot load ${path}: ${messageOf(cause)}`), {
      code: (cause as { code?: unknown })?.code,
    });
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

export default async function run({ data, meta, deadline }: HandlerTask): Promise<unknown> {
  try {
    loading ??= load(workerData as HandlerSource);
    const answer = await (await loading)(Buffer.from(data.buffer, data.byteOffset, data.length), { meta, deadline });
    return answer === undefined ? {} : send(toBytes(answer, "the handler's result"), data.buffer);
  } catch (error) {
    const code: unknown = (error as { code?: unknown } | undefined)?.code;
    return {
      error: {
        message: messageOf(error),
        code: typeof code === 'string' || typeof code === 'number' ? code : undefined,
      },
    };
  }
}
