// A worker's output goes straight to the process's descriptors, before `write` returns. Node would queue a thread's behind the
// parent's event loop, and a process's behind a full pipe, and what is queued is lost when the worker or its parent ends.
import { Buffer } from 'node:buffer';
import { writeSync } from 'node:fs';

const nap = new Int32Array(new SharedArrayBuffer(4));

function writeAll(fd: number, bytes: Uint8Array): void {
  for (let at = 0; at < bytes.length; ) {
    try {
      at += writeSync(fd, bytes, at);
    } catch (error) {
      // Any other failure is the parent's to meet, as it would be for output that passed through it.
      if ((error as NodeJS.ErrnoException).code !== 'EAGAIN') return;
      Atomics.wait(nap, 0, 0, 1);
    }
  }
}

export function writeDirectly(): void {
  for (const [name, fd] of [
    ['stdout', 1],
    ['stderr', 2],
  ] as const) {
    const write = (chunk: string | Uint8Array, encoding: BufferEncoding): void =>
      writeAll(fd, typeof chunk === 'string' ? Buffer.from(chunk, encoding) : chunk);
    const stream = process[name];
    stream._write = (chunk, encoding, done): void => {
      write(chunk, encoding);
      done();
    };
    stream._writev = (chunks, done): void => {
      for (const { chunk, encoding } of chunks) write(chunk, encoding);
      done();
    };
  }
}
