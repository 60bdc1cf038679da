// The `data` option on its way to a worker. It is copied when the pool starts, so every replacement gets the same.
import { Buffer } from 'node:buffer';
import { types } from 'node:util';
import { isShared } from '../base/bytes.js';
import { decodeClone } from '../base/clone-reader.js';
import { encodeClone } from '../base/clone-writer.js';
import { messageOf, RinglaneError, show } from '../base/errors.js';

/** For a thread it goes as `workerData`, which keeps shared memory shared but turns `buffers` into plain arrays. */
export type PackedData = { readonly value: unknown; readonly buffers: Uint8Array[] } | { readonly bytes: Uint8Array };

/** Node's threads, Node's processes, or Python's. */
export type WorkerKind = 'threads' | 'processes' | 'python';

function viewsIn(value: unknown): ArrayBufferView[] {
  const found = new Set([value]);
  for (const each of found) {
    if (typeof each !== 'object' || each === null || ArrayBuffer.isView(each)) continue;
    const parts = types.isMap(each) ? [...each].flat() : types.isSet(each) ? each : Object.values(each);
    for (const part of parts) if (typeof part === 'object') found.add(part);
  }
  return [...found].filter((each) => ArrayBuffer.isView(each));
}

/** For `JSON.stringify`. It refuses what would arrive as something else. */
function onlyJson(this: Record<string, unknown>, key: string, value: unknown): unknown {
  const own = this[key];
  const plain = Array.isArray(own) || (Object.prototype.toString.call(own) === '[object Object]' && own === value);
  if (plain || own === null || Number.isFinite(own) || ['string', 'boolean', 'undefined'].includes(typeof own))
    return value;
  throw new Error(`Python takes only JSON, and ${key ? `'${key}'` : 'it'} is ${show(own)}`);
}

export function packData(value: unknown, kind: WorkerKind): PackedData {
  try {
    if (kind === 'python') return { bytes: Buffer.from(JSON.stringify(value ?? null, onlyJson)) };
    const views = viewsIn(value);
    if (kind === 'threads') return structuredClone({ value, buffers: views.filter((view) => Buffer.isBuffer(view)) });
    if (views.some(isShared)) throw new Error('only threads can share its memory; give processes the key of a region');
    return { bytes: encodeClone(value) };
  } catch (cause) {
    throw new RinglaneError('ERR_INVALID_ARGUMENT', `data cannot be given to workers: ${messageOf(cause)}`, { cause });
  }
}

export function unpackData(packed: PackedData): unknown {
  if ('bytes' in packed) return decodeClone(packed.bytes as Buffer);
  for (const bytes of packed.buffers) Object.setPrototypeOf(bytes, Buffer.prototype);
  return packed.value;
}
