// What a pool's threads run: it loads the user's module, and then gives it calls.
import { AsyncResource } from 'node:async_hooks';
import { Buffer } from 'node:buffer';
import type { MessagePort } from 'node:worker_threads';
import { move, transferableSymbol, valueSymbol } from 'piscina';
import { clone, toBytes } from '../src/base/bytes.js';
import { unlessItThrows } from '../src/base/errors.js';
import type { ModuleSource } from '../src/base/modules.js';
import { describeFailure, describeThrown, type Thrown } from '../src/base/thrown.js';
import { MOST_COPIED_BYTES } from '../src/protocol/worker-layout.js';
import { loadFunction } from './load.js';

export interface HandlerSource extends ModuleSource {
  name: string;
}

/** A thread's first task. It ends at once, and `report` later gets why loading failed, or undefined. */
export interface LoadTask {
  source: HandlerSource;
  report: MessagePort;
}

interface TaskContext {
  meta: Readonly<Record<string, string>>;
  deadline: number | undefined;
}

export type HandlerTask = ArrayBuffer | (TaskContext & { bytes: ArrayBuffer });

/** A failure is not an Error, which would lose its code between threads. */
export type HandlerOutcome = ArrayBuffer | Uint8Array | Thrown | undefined;

type Handler = (data: Buffer, context: TaskContext) => unknown;

/** Each call's async context starts as a copy of this one, in which nothing runs. */
const origin = new AsyncResource('ringlane.pool');
let handler: Handler;

async function loadHandler(source: HandlerSource): Promise<Thrown | undefined> {
  const { path, name } = source;
  try {
    const exported = await loadFunction<Handler>(source, name);
    if (!exported) return describeThrown(new Error(`${path} exports no function named '${name}'`));
    handler = exported;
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

export async function call(task: HandlerTask): Promise<unknown> {
  const { bytes, meta, deadline } = task instanceof ArrayBuffer ? { bytes: task, meta: {}, deadline: undefined } : task;
  const scope = origin.runInAsyncScope(() => new AsyncResource('ringlane.call'));
  try {
    const returned = scope.runInAsyncScope(handler, undefined, Buffer.from(bytes), { meta, deadline });
    // Awaiting a plain result would let the module's other work change it first.
    const result = typeof (returned as Promise<unknown>)?.then === 'function' ? await returned : returned;
    if (result === undefined) return undefined;
    const taken = take(result);
    if (taken.buffer.byteLength > MOST_COPIED_BYTES)
      return move({ [transferableSymbol]: [taken.buffer], [valueSymbol]: taken } as never);
    return taken.length === taken.buffer.byteLength ? taken.buffer : taken;
  } catch (error) {
    return describeThrown(error);
  }
}
