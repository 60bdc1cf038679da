import { Buffer } from 'node:buffer';
import type { Socket } from 'node:net';
import { EMPTY } from '../base/bytes.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import type { TlsInfo, TlsSession } from './tls/session.js';

export const PROTOCOL_VERSION = 3;

const MAGIC = Buffer.from('RINGLANE');
/** Bounds what a stranger can make this process hold or parse. */
const MOST_BYTES = 64 * 1024;

/** What goes to the engine with the socket. */
export interface Remains {
  /** What was read beyond the handshake. */
  readonly unread: Buffer;
  /** The TLS session for an Attach command, or 0. */
  readonly session: number;
  readonly tls: TlsInfo | undefined;
}

export function protocolError(problem: string): RinglaneError {
  return new RinglaneError('ERR_PROTOCOL', problem);
}

/**
 * The handshake's exchange on a socket: a preamble with the version, and then JSON objects behind their lengths.
 * After `startTls`, all of that is inside TLS.
 */
export class HandshakeSocket {
  private unread: Buffer = Buffer.alloc(0);
  private tls: TlsSession | undefined;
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
    this.tls?.native.free();
    this.wake?.();
  }

  /** Hangs up after the other end has, so that no reset overtakes what was last sent. The caller sets the deadline. */
  async linger(): Promise<void> {
    if (this.failure) return;
    this.tls?.native.sayClosing();
    this.sendTlsOutput();
    this.socket.end();
    while (!this.failure && !this.socket.readableEnded) if (this.socket.read() === null) await this.change();
  }

  /** It stays unread. */
  async firstByte(): Promise<number> {
    while (this.unread.length === 0) this.unread = await this.nextChunk();
    return this.unread[0];
  }

  /** A dialler's session sends its first message now. */
  startTls(session: TlsSession): void {
    this.tls = session;
    if (this.unread.length === 0) this.decrypt(this.unread);
  }

  /** Call after `startTls` and `firstByte`. Resolves once the other end's certificate has passed. */
  async secured(): Promise<void> {
    this.unread = this.decrypt(this.unread);
    while (!this.tls?.info) await this.readMore();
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

  /** Closes Node's descriptor of the socket, and gives up all else that it has. */
  surrender(): Remains {
    if (this.failure) throw this.failure;
    const unread = Buffer.concat([this.unread, this.decrypt(this.socket.read() ?? EMPTY)]);
    this.socket.destroy();
    return { unread, session: this.tls?.native.release() ?? 0, tls: this.tls?.info };
  }

  /** -1 once the socket is closed. */
  get fd(): number {
    return (this.socket as unknown as { _handle: { fd: number } | null })._handle?.fd ?? -1;
  }

  private write(before: Buffer, number: number, after: Buffer): void {
    const bytes = Buffer.concat([before, Buffer.alloc(4), after]);
    bytes.writeUInt32LE(number, before.length);
    if (!this.tls) this.writeRaw(bytes);
    else if (!this.failure) this.tls.native.encrypt(bytes);
    this.sendTlsOutput();
  }

  private writeRaw(bytes: Buffer): void {
    this.written = new Promise((resolve) => this.socket.write(bytes, () => resolve()));
  }

  private sendTlsOutput(): void {
    const output = this.failure ? undefined : this.tls?.native.takeOutput();
    if (output?.length) this.writeRaw(output);
  }

  private decrypt(chunk: Buffer): Buffer {
    if (this.failure) throw this.failure;
    try {
      return this.tls?.receive(chunk) ?? chunk;
    } finally {
      this.sendTlsOutput();
    }
  }

  private change(): Promise<void> {
    return new Promise((resolve) => (this.wake = resolve));
  }

  private async nextChunk(): Promise<Buffer> {
    for (; ; await this.change()) {
      if (this.failure) throw this.failure;
      const chunk: Buffer | null = this.socket.read();
      this.heard ||= chunk !== null;
      if (chunk) return chunk;
      if (this.socket.readableEnded) throw new RinglaneError('ERR_CONNECT', 'it hung up during the handshake');
    }
  }

  private async readMore(): Promise<void> {
    const plaintext = this.decrypt(await this.nextChunk());
    this.unread = Buffer.concat([this.unread, plaintext]);
  }

  private async take(length: number): Promise<Buffer> {
    while (this.unread.length < length) await this.readMore();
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
