import { Buffer } from 'node:buffer';
import type { Socket } from 'node:net';
import { addon, type Handle } from '../addon/addon.js';
import { EMPTY } from '../base/bytes.js';
import { messageOf, RinglaneError, unlessItThrows } from '../base/errors.js';
import type { TlsInfo } from '../channel/terms.js';
import type { WatchedSockets } from '../engine/watched-sockets.js';
import type { Remains } from '../link/link.js';
import { now } from '../loop/timers.js';
import { protocolError } from '../protocol/frames.js';
import { type Address, unmapped } from './address.js';
import type { TlsSession } from './tls/session.js';

export const PROTOCOL_VERSION = 3;

const MAGIC = Buffer.from('RINGLANE');
/** Bounds what a stranger can make this process hold or parse. */
const MOST_BYTES = 64 * 1024;
/** The same for the whole handshake, which does not let the event loop turn while bytes keep coming. */
const MOST_BYTES_IN_ALL = 1 << 20;

/** Over a Unix socket, both are the listener's. */
export interface Ends {
  readonly local: Address;
  readonly remote: Address;
}

export function endsOf({ localAddress = '', localPort = 0, remoteAddress = '', remotePort = 0 }: Socket): Ends {
  return {
    local: { host: unmapped(localAddress), port: localPort },
    remote: { host: unmapped(remoteAddress), port: remotePort },
  };
}

/** Takes over the descriptor of a socket from which Node has read nothing, and destroys that. */
export function takeOver(socket: Socket): Handle {
  try {
    return addon().adoptSocket((socket.setNoDelay(true) as unknown as { _handle: { fd: number } })._handle.fd).handle;
  } finally {
    socket.destroy();
  }
}

export function parseObject(text: unknown): Record<string, unknown> {
  const message: unknown = unlessItThrows(() => JSON.parse(text as string));
  if (typeof message === 'object' && message !== null) return message as Record<string, unknown>;
  throw protocolError('it sent a malformed handshake message');
}

/**
 * The handshake's exchange on a socket: a preamble with the version, and then JSON objects behind their lengths.
 * After `startTls`, all of that is inside TLS.
 */
export class HandshakeSocket {
  /** How many bytes the other end has sent. */
  heard = 0;
  /** When this end last had something to say, which it has only once the other end has said a whole message. */
  advancedAt = now();
  /** Set once TLS is up. */
  tlsInfo: TlsInfo | undefined;
  /** Whether the other end's hello said that it cannot encrypt. */
  plain = false;
  private unread: Buffer = EMPTY;
  private readonly unsent: { bytes: Buffer; descriptors: number[] }[] = [];
  private tls: TlsSession | undefined;
  private readonly aborted = new AbortController();
  private unwatch: () => void;
  private waiting: (() => void)[] = [];

  /** It owns `socket` from now on, even if it throws. */
  constructor(
    public socket: Handle,
    readonly ends: Ends,
    private readonly sockets: WatchedSockets,
  ) {
    this.unwatch = this.watch();
  }

  get signal(): AbortSignal {
    return this.aborted.signal;
  }

  /** Makes the current and all later steps reject. */
  abort(error: unknown): void {
    this.aborted.abort(error);
    this.close();
    this.onReady();
  }

  /** Hangs up after the other end has, so that no reset overtakes what was last sent. The caller sets the deadline. */
  async linger(): Promise<void> {
    if (this.signal.aborted) return;
    this.tls?.native.sayClosing();
    this.sendTlsOutput();
    await this.flushed();
    if (!this.signal.aborted) addon().endWriting(this.socket);
    while (await this.nextChunk().catch(() => undefined));
  }

  /** It stays unread. */
  async firstByte(): Promise<number> {
    while (this.unread.length === 0) this.unread = await this.nextChunk();
    return this.unread[0];
  }

  /** Takes in one more chunk, if there is one, and throws if the other end has hung up instead. Call before `startTls`. */
  readAhead(): void {
    this.unread = Buffer.concat([this.unread, this.chunk() ?? EMPTY]);
  }

  /** A dialler's session sends its first message now. */
  startTls(session: TlsSession): void {
    this.tls = session;
    if (this.unread.length === 0) this.decrypt(this.unread);
  }

  /** Call after `startTls`. Resolves once the other end has proved itself. */
  async secured(): Promise<void> {
    this.unread = this.decrypt(this.unread);
    while (!this.tls?.info) await this.readMore();
    this.tlsInfo = this.tls.info;
  }

  sendPreamble(): void {
    this.write(MAGIC, PROTOCOL_VERSION, EMPTY, []);
  }

  /** Returns the other end's version. */
  async readPreamble(): Promise<number> {
    // Byte by byte, so that a short request in another protocol is refused at once.
    for (const expected of MAGIC) {
      if ((await this.take(1))[0] !== expected) throw protocolError('it does not speak the ringlane protocol');
    }
    return (await this.take(4)).readUInt32LE();
  }

  /** The descriptors must stay open until the other end has answered, or the handshake is aborted. */
  send(message: object, descriptors: number[] = []): void {
    const body = Buffer.from(JSON.stringify(message));
    this.write(EMPTY, body.length, body, descriptors);
  }

  async read(): Promise<Record<string, unknown>> {
    const length = (await this.take(4)).readUInt32LE();
    if (length > MOST_BYTES) throw protocolError(`it announced a handshake message of ${length} bytes`);
    return parseObject((await this.take(length)).toString());
  }

  /** Resolves once the kernel has all that was sent, or never will. */
  async flushed(): Promise<void> {
    while (this.unsent.length > 0) await this.change();
  }

  /** Goes on over a socket that only the two ends hold, and so without TLS. Call once all has been flushed and read. */
  moveTo(socket: Handle): void {
    this.signal.throwIfAborted();
    this.close();
    this.socket = socket;
    this.tls = undefined;
    this.unread = EMPTY;
    this.unwatch = this.watch();
    addon().expectDescriptors(socket);
  }

  surrender(): Remains {
    this.signal.throwIfAborted();
    this.unwatch();
    return { socket: this.socket, session: this.tls?.native.release(), unread: this.unread };
  }

  private watch(): () => void {
    try {
      return this.sockets.add(this.socket, false, () => this.onReady());
    } catch (error) {
      addon().release(this.socket);
      throw error;
    }
  }

  private close(): void {
    this.unsent.length = 0;
    this.unwatch();
    addon().release(this.socket);
    this.tls?.native.free();
  }

  private onReady(): void {
    this.transmit();
    for (const wake of this.waiting.splice(0)) wake();
  }

  private change(): Promise<void> {
    return new Promise((resolve) => this.waiting.push(resolve));
  }

  private write(before: Buffer, number: number, after: Buffer, descriptors: number[]): void {
    if (this.signal.aborted) return;
    const bytes = Buffer.concat([before, Buffer.alloc(4), after]);
    bytes.writeUInt32LE(number, before.length);
    this.tls?.native.encrypt(bytes);
    this.unsent.push({ bytes: this.tls?.native.takeOutput() ?? bytes, descriptors });
    this.transmit();
  }

  private sendTlsOutput(): void {
    const bytes = this.signal.aborted ? undefined : this.tls?.native.takeOutput();
    if (bytes?.length) this.unsent.push({ bytes, descriptors: [] });
    this.transmit();
  }

  private transmit(): void {
    const { unsent } = this;
    while (unsent.length > 0) {
      const [{ bytes, descriptors }] = unsent;
      // After a failure, what the other end said last is still to be read, and then its end.
      const sent = unlessItThrows(() => addon().transmit(this.socket, bytes, ...descriptors)) ?? bytes.length;
      if (sent === 0) return;
      this.advancedAt = now();
      if (sent === bytes.length) unsent.shift();
      else unsent[0] = { bytes: bytes.subarray(sent), descriptors: [] };
    }
  }

  private decrypt(chunk: Buffer): Buffer {
    this.signal.throwIfAborted();
    try {
      return this.tls?.receive(chunk) ?? chunk;
    } finally {
      this.sendTlsOutput();
    }
  }

  private receive(): Buffer | undefined {
    try {
      return addon().receive(this.socket);
    } catch (cause) {
      throw new RinglaneError('ERR_CONNECT', messageOf(cause), { cause });
    }
  }

  private chunk(): Buffer | undefined {
    this.signal.throwIfAborted();
    const chunk = this.receive();
    if (chunk?.length === 0) throw new RinglaneError('ERR_CONNECT', 'it hung up during the handshake');
    this.heard += chunk?.length ?? 0;
    if (this.heard > MOST_BYTES_IN_ALL) throw protocolError('its handshake does not end');
    return chunk;
  }

  private async nextChunk(): Promise<Buffer> {
    for (; ; await this.change()) {
      const chunk = this.chunk();
      if (chunk) return chunk;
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
