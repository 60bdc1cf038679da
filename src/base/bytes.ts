import { Buffer } from 'node:buffer';
import { types } from 'node:util';
import { invalidArgument, RinglaneError } from './errors.js';

/**
 * What can be sent: a string (as UTF-8), an `ArrayBuffer`, or any view of one. Of a view, of a subclass or from another
 * realm, only its memory counts. A Proxy of one is refused.
 *
 * It is read until its operation settles, and never after, even on abort. Transferring or shrinking it before that
 * fails the operation, and corrupts nothing. Where there is nothing to wait for, the bytes are taken at once, with any
 * interceptors and any number of calls: that is `trySend`, `publish`, what a codec returns, and what a handler returns
 * or a generator yields. But a handler that writes to a buffer after an `await` of its own must not share it with other
 * calls: JavaScript resumes all the handlers that one event wakes before ringlane can see any of their results.
 */
export type Data = string | ArrayBufferLike | ArrayBufferView;

export const EMPTY: Buffer = Buffer.alloc(0);

/** Buffer's own constructor for views, which skips the argument sniffing of `Buffer.from`. */
export const BufferView = (Buffer as unknown as Record<symbol, unknown>)[Symbol.species] as new (
  memory: ArrayBufferLike,
  offset: number,
  length: number,
) => Buffer;

const BUFFER_PROTOTYPE: object = Buffer.prototype;

/** Below this, the call into C++ that `fill` makes costs more than its faster copy saves. */
const FILL_BYTES = 512;
/** V8 does not fold `buffer.set` to a constant. */
const { set } = Uint8Array.prototype;

/** `set` copies shared memory a word at a time, or a byte at a time if misaligned. `fill` is memcpy. */
export function copy(target: Buffer, at: number, source: Uint8Array, length: number = source.length): void {
  if (length < FILL_BYTES) set.call(target, source, at);
  else target.fill(source, at, at + length);
}

/** A copy with an ArrayBuffer of its own. */
export function clone(source: Uint8Array): Buffer {
  const target = Buffer.allocUnsafeSlow(source.length);
  copy(target, 0, source);
  return target;
}

export function slice(bytes: Uint8Array, start: number, end: number): Buffer {
  return new BufferView(bytes.buffer, bytes.byteOffset + start, end - start);
}

export function isShared(view: ArrayBufferView): boolean {
  return types.isSharedArrayBuffer(view.buffer);
}

function viewOf(name: string, memory: ArrayBufferLike, offset: number, length: number): Buffer {
  try {
    return new BufferView(memory, offset, length);
  } catch (cause) {
    throw new RinglaneError('ERR_INVALID_ARGUMENT', `${name} has been transferred or shrunk, or was a loan's`, {
      cause,
    });
  }
}

/** Node 20 has no `detached`. */
export function isDetached({ buffer }: Uint8Array): boolean {
  try {
    return new Uint8Array(buffer, 0, 0).length > 0;
  } catch {
    return true;
  }
}

export function viewBytes(name: string, view: unknown): Buffer {
  if (!ArrayBuffer.isView(view)) throw invalidArgument(name, view, 'a Buffer, a typed array or a DataView');
  return viewOf(name, view.buffer, view.byteOffset, view.byteLength);
}

/**
 * Whether it can be used as it is. A subclass may override `length` or `subarray`, a proxy only looks like a view, and one that
 * is empty may have been transferred. So all else gets a Buffer over its memory.
 */
export function isPlainBytes(data: unknown): data is Uint8Array {
  // Reading the length tells V8 the shape, from which it knows the prototype. It would look `constructor` up each time.
  if (!ArrayBuffer.isView(data) || !((data as Uint8Array).length > 0)) return false;
  const prototype = Object.getPrototypeOf(data);
  return prototype === BUFFER_PROTOTYPE || prototype === Uint8Array.prototype;
}

/** The same memory as a Buffer. One that is empty may have been transferred, which `viewBytes` finds out. */
export function asBuffer(name: string, view: unknown): Buffer {
  return ArrayBuffer.isView(view) && view.constructor === Buffer && view.byteLength > 0
    ? (view as Buffer)
    : viewBytes(name, view);
}

export function toBytes(data: unknown, name: string = 'data'): Uint8Array {
  return isPlainBytes(data) ? data : convert(data, name);
}

function convert(data: unknown, name: string): Uint8Array {
  if (typeof data === 'string') return Buffer.from(data);
  if (ArrayBuffer.isView(data)) return viewBytes(name, data);
  if (types.isAnyArrayBuffer(data)) return viewOf(name, data, 0, data.byteLength);
  throw invalidArgument(name, data, 'a string, an ArrayBuffer or a view of one');
}

/** The error for memory that changed size while an operation was using it. */
export function resized(name: string): RinglaneError {
  return new RinglaneError(
    'ERR_INVALID_ARGUMENT',
    `${name} was transferred or resized before the operation settled; leave it alone until then`,
  );
}

/** Shrinking such a buffer takes its pages away, so no other thread may use it. */
export function isResizable({ buffer }: Uint8Array): boolean {
  return (buffer as { resizable?: boolean }).resizable === true;
}
