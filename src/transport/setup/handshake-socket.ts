import { Buffer } from 'node:buffer';
import type { Socket } from 'node:net';
import { messageOf, RinglaneError } from '../../base/errors.js';

export const PROTOCOL_VERSION = 2;

const MAGIC = Buffer.from('RINGLANE');
/** Bounds what a stranger can make this process hold or parse. */
const MOST_BYTES = 64 * 1024;

export function protocolError(problem: string): RinglaneError {
  return new RinglaneError('ERR_PROTOCOL', problem);
}

/** The handshake's exchange on a socket: a preamble with the version, and then JSON objects behind their lengths. */
export class HandshakeSocket {
  private unread: Buffer = Buffer.alloc(0);
  private failure: unknown;
  /** Set once the other end has said anything. */
  heard = false;
  private wake: (() => void) | undefined;
  private written: Promise<void> = Promise.resolve();

  constructor(readonly socket: Socket) {
    socket.setNoDelay(true);
    socket.on('readable', () => this.wake?.());
    socket.on('error', (cause) => this.abort(new RinglaneError('ERR_CONNECT', messageOf(cause), { cause })));
    socket.on('end', () => this.wake?.());
    // The other end may send all its data and hang up before this end has read the last of the handshake.
    socket.allowHalfOpen = true;
  }

  /** Makes the current and all later steps reject. */
  abort(error: unknown): void {
    this.failure ??= error;
    this.socket.destroy();
    this.wake?.();
  }

  sendPreamble(): void {
    this.write(MAGIC, PROTOCOL_VERSION, Buffer.alloc(0));
  }

  /** Returns the other end's version. */
  async readPreamble(): Promise<number> {
    // Byte by byte, so that a short request in another protocol is refused at once.
    for (const expected of MAGIC) {
      if ((await this.take(1))[0] !== expected) throw protocolError('it does not speak the ringlane protocol');
    }
    return (await this.take(4)).readUInt32LE();
  }

  send(message: object): void {
    const body = Buffer.from(JSON.stringify(message));
    this.write(Buffer.alloc(0), body.length, body);
  }

  async read(): Promise<Record<string, unknown>> {
    const length = (await this.take(4)).readUInt32LE();
    if (length > MOST_BYTES) throw protocolError(`it announced a handshake message of ${length} bytes`);
    return parseObject((await this.take(length)).toString());
  }

  /** Resolves once the kernel has all that was sent. */
  flushed(): Promise<void> {
    return this.written;
  }

  /** Closes Node's descriptor of the socket, and returns what was read beyond the handshake. */
  surrender(): Buffer {
    if (this.failure) throw this.failure;
    const unread = Buffer.concat([this.unread, this.socket.read() ?? Buffer.alloc(0)]);
    this.socket.destroy();
    return unread;
  }

  /** -1 once the socket is closed. */
  get fd(): number {
    return (this.socket as unknown as { _handle: { fd: number } | null })._handle?.fd ?? -1;
  }

  private write(before: Buffer, number: number, after: Buffer): void {
    const bytes = Buffer.concat([before, Buffer.alloc(4), after]);
    bytes.writeUInt32LE(number, before.length);
    this.written = new Promise((resolve) => this.socket.write(bytes, () => resolve()));
  }

  private async take(length: number): Promise<Buffer> {
    while (this.unread.length < length) {
      if (this.failure) throw this.failure;
      const chunk: Buffer | null = this.socket.read();
      this.heard ||= chunk !== null;
      if (chunk) this.unread = Buffer.concat([this.unread, chunk]);
      else if (this.socket.readableEnded) throw new RinglaneError('ERR_CONNECT', 'it hung up during the handshake');
      else await new Promise<void>((resolve) => (this.wake = resolve));
    }
    const bytes = this.unread.subarray(0, length);
    this.unread = this.unread.subarray(length);
    return bytes;
  }
}

export function parseObject(text: unknown): Record<string, unknown> {
  try {
    const message: unknown = JSON.parse(text as string);
    if (typeof message === 'object' && message !== null) return message as Record<string, unknown>;
  } catch {
    // Reported below, with the other shapes that are not an object.
  }
  throw protocolError('it sent a malformed handshake message');
}
