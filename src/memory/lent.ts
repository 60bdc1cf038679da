// Memory that user code sees, and that it shares with other messages or has only for a while.
import { markAsUntransferable } from 'node:worker_threads';
import { addon } from '../addon/addon.js';
import { BufferView } from '../base/bytes.js';

/** Its subclass adds private fields to the object that it is given. */
export class Stamp {
  constructor(target: object) {
    // biome-ignore lint/correctness/noConstructorReturn: that is its purpose.
    return target;
  }
}

class Lent extends Stamp {
  /** Node's thread pool may still be reading a view that has been revoked, and then holds only this object. */
  readonly #memory: ArrayBufferLike;

  constructor(view: ArrayBuffer, memory: ArrayBufferLike) {
    super(view);
    this.#memory = memory;
  }

  static has(view: ArrayBufferLike): boolean {
    return #memory in view;
  }
}

let everLent = false;

/** Makes byte streams, `transfer` and transfer lists refuse it, or copy it. */
export function lock(memory: ArrayBuffer): void {
  markAsUntransferable(memory);
  addon().lock(memory);
}

/** The same bytes in a locked ArrayBuffer of their own, which keeps them mapped. */
export function lend(bytes: Uint8Array): ArrayBuffer {
  const view = addon().alias(bytes);
  everLent = true;
  markAsUntransferable(view);
  new Lent(view, bytes.buffer);
  return view;
}

export function lendBuffer(bytes: Uint8Array): Buffer {
  return new BufferView(lend(bytes), 0, bytes.length);
}

/** Empties what `lend` gave, and every view of it. Doing so again is harmless. */
export function revoke(view: ArrayBufferLike | undefined): void {
  if (view) addon().detach(view);
}

/** Whether these bytes may be revoked before an operation that waits has read them. */
export function isLent(bytes: Uint8Array): boolean {
  return everLent && Lent.has(bytes.buffer);
}
