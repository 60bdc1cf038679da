import { copy, resized, slice } from '../base/bytes.js';
import { RinglaneError } from '../base/errors.js';
import type { Node } from '../base/list.js';
import type { Cancel } from '../loop/timers.js';
import { Claim } from '../memory/claim.js';
import type { PathCounts } from '../memory/paths.js';
import { INLINE_BYTES } from '../protocol/frames.js';

/** Makes what a receive resolves to. */
export type Shape<T> = (data: Buffer, tag: number, from: number) => T;

/** A receive that waits for a message. */
export class Receive<T = unknown> {
  node: Node<Receive> | undefined = undefined;
  order = 0;
  endDeadline: Cancel | undefined = undefined;
  /** Set while a large message is going straight into `into`. It moves that message elsewhere, and calls `done`. */
  evacuate: ((done: () => void) => void) | undefined = undefined;
  readonly capacity: number;

  constructor(
    readonly key: number,
    readonly into: Buffer | undefined,
    protected readonly shape: Shape<T>,
    protected readonly resolve: (value: T) => void,
    readonly reject: (error: unknown) => void,
  ) {
    this.capacity = into?.length ?? Infinity;
  }

  /** Settles the receive. Returns false if it failed, which leaves the message for another. */
  take(data: Buffer, tag: number, from: number, paths: PathCounts | undefined): boolean {
    const { into } = this;
    if (into && into.length !== this.capacity) {
      this.reject(resized('into'));
      return false;
    }
    if (data.length > this.capacity) {
      const problem = `the message has ${data.length} bytes, but into holds ${this.capacity}; the message is still queued`;
      this.reject(new RinglaneError('ERR_MESSAGE_TOO_LARGE', problem));
      return false;
    }
    if (into && !this.evacuate && data.length > 0) {
      copy(into, 0, data);
      if (paths && data.length > INLINE_BYTES) paths.copied += data.length;
    }
    if (into?.length && data instanceof Claim) data.end();
    this.resolve(this.shape(into?.length ? slice(into, 0, data.length) : data, tag, from));
    return true;
  }
}

/** Looks at a message, and leaves it for another. */
export class Probe<T> extends Receive<T> {
  override take(data: Buffer, tag: number, from: number): boolean {
    this.resolve(this.shape(data, tag, from));
    return false;
  }
}
