// Writes messages to a socket, each behind a 4-byte length.
import type { Socket } from 'node:net';

/** From this size, a message costs less beside its header in a writev than copied behind it. */
export const LARGE_BYTES = 64 * 1024;

export class MessageWriter {
  private frames: Buffer = Buffer.alloc(0);

  constructor(private readonly socket: Socket) {}

  /** Copies a message `count` times into one write, so the socket never keeps `data`. False asks for a pause. */
  copy(data: Uint8Array, count: number = 1): boolean {
    const stride = 4 + data.length;
    const size = stride * count;
    // A socket with nothing left to write has let go of the last frames.
    if (this.socket.writableLength > 0 || this.frames.length < size) this.frames = Buffer.allocUnsafe(size);
    const { frames } = this;
    for (let at = 0; at < size; at += stride) {
      frames.writeUInt32LE(data.length, at);
      frames.set(data, at + 4);
    }
    return this.socket.write(frames.length === size ? frames : frames.subarray(0, size));
  }

  /** The socket keeps a large message until it is written, so `data` must not be borrowed. False asks for a pause. */
  write(data: Uint8Array): boolean {
    if (data.length < LARGE_BYTES) return this.copy(data);
    const { socket } = this;
    const header = Buffer.allocUnsafe(4);
    header.writeUInt32LE(data.length);
    socket.cork();
    socket.write(header);
    socket.write(data);
    socket.uncork();
    return socket.writableLength < 4 * LARGE_BYTES;
  }
}
