// The `onread` options that turn a socket's bytes into messages behind a 4-byte length, or into chunks.
import type { OnReadOpts } from 'node:net';

/** A receiver may keep an owned message. A borrowed one is valid only during its callback. */
export type Form = 'owned' | 'borrowed';
type Deliver = (bytes: Uint8Array) => void;

const READ_BYTES = 256 * 1024;
/** With less room than this, a read is too short to be worth its system call. */
const LEAST_ROOM = 16 * 1024;

/**
 * Every message is a view of the memory that the kernel read it into. The borrowed form reuses that memory. The owned
 * form fills it once and takes more, which is faster than copying out of a reused buffer. Either copies only the start
 * of an unfinished message, to the front of the memory, so that the rest is read in behind it.
 */
export function messageReader(form: Form, deliver: Deliver): OnReadOpts {
  let memory = Buffer.allocUnsafeSlow(READ_BYTES);
  // The bytes that are read and not yet delivered.
  let start = 0;
  let end = 0;

  function moveToFront(needed: number): void {
    const reuse = form === 'borrowed' && needed <= memory.length;
    // With room for the next header, the read that ends a large message also gives the size of the next.
    const next = reuse ? memory : Buffer.allocUnsafeSlow(Math.max(memory.length, needed + 4));
    if (end > start) memory.copy(next, 0, start, end);
    memory = next;
    end -= start;
    start = 0;
  }

  return {
    // Node calls this after each read, for the place of the next.
    buffer(): Uint8Array {
      const needed = 4 + (end - start < 4 ? 0 : memory.readUInt32LE(start));
      const full = start + Math.max(needed, LEAST_ROOM) > memory.length;
      if (full || (form === 'borrowed' && start > 0)) moveToFront(needed);
      return end === 0 ? memory : new Uint8Array(memory.buffer, end);
    },
    callback(count: number): boolean {
      const { buffer } = memory;
      end += count;
      while (start + 4 <= end) {
        const length = memory.readUInt32LE(start);
        if (start + 4 + length > end) break;
        deliver(new Uint8Array(buffer, start + 4, length));
        start += 4 + length;
      }
      return true;
    },
  };
}

/** Each read goes straight into memory that is never read into again, so the receiver owns its chunk. */
export function chunkReader(deliver: Deliver): OnReadOpts {
  let room: Uint8Array = Buffer.allocUnsafeSlow(READ_BYTES);
  return {
    buffer: (): Uint8Array => room,
    callback(count: number): boolean {
      deliver(room.subarray(0, count));
      room = room.length - count < LEAST_ROOM ? Buffer.allocUnsafeSlow(READ_BYTES) : room.subarray(count);
      return true;
    },
  };
}
