// The wire format, written from docs/wire-format.md, for tests that play a confused peer.
import { createHmac } from 'node:crypto';
import { connect } from 'node:net';
import { once } from './kit.js';

export const Packet = {
  Data: 1,
  Bulk: 2,
  Flush: 3,
  Goodbye: 4,
  Ack: 5,
  Beat: 6,
  Probe: 7,
  Offer: 8,
  Mapped: 9,
  Access: 10,
  Answer: 11,
  Fetched: 12,
  Piece: 13,
};
export const Frame = Object.fromEntries(
  'Message Head Open Reset Begin Accept Credit Signal End Pull Pulled Due Select Taken Closing Farewell'
    .split(' ')
    .map((name, kind) => [name, kind]),
);
export const Kind = {
  Messages: 0,
  Calls: 1,
  Stream: 2,
  Control: 3,
  Collective: 4,
  Tunnel: 5,
  RankMessages: 6,
  StreamingCall: 7,
  Subscription: 8,
};

export function word(value) {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32LE(value >>> 0);
  return bytes;
}

export function number(...values) {
  return Buffer.from(Float64Array.from(values).buffer);
}

export function frame(kind, tag, payload = '', length = Buffer.byteLength(payload)) {
  const padding = Buffer.alloc(-Buffer.byteLength(payload) & 7);
  return Buffer.concat([word((kind << 24) | length), word(tag), Buffer.from(payload), padding]);
}

/** Opens a channel, and leaves it selected. A dialler's ids are even. */
export function open(id, kind, label = '') {
  return Buffer.concat([frame(Frame.Select, id), frame(Frame.Open, kind, label)]);
}

export function packet(kind, body, { length = body.length, slot = 0, end = 0 } = {}) {
  return Buffer.concat([word(length), Buffer.of(kind, slot, end, 0), body]);
}

export function frames(...list) {
  return packet(Packet.Data, Buffer.concat(list));
}

export function message(object) {
  const body = Buffer.from(JSON.stringify(object));
  return Buffer.concat([word(body.length), body]);
}

export const NONCE = 'n'.repeat(32);

export function hello(secret, version = 3, more = {}) {
  return Buffer.concat([
    Buffer.from('RINGLANE'),
    word(version),
    message({ nonce: NONCE, secret: Boolean(secret), ...more }),
  ]);
}

export const OFFER = {
  transport: 'tcp',
  window: 4 << 20,
  maxMessageSize: 1 << 30,
  peerTimeout: 10_000,
  obstacles: { descriptors: 'none', rings: 'none', shm: 'none', rdma: 'none', tcp: 'none' },
  engine: 'e',
  clock: 0,
  ends: '',
  pid: 0,
  network: '',
  insecure: true,
  pids: '',
  posix: '',
  ucxVersion: '',
};

/** A plain socket to one of the test's own listeners. */
export class Raw {
  received = Buffer.alloc(0);

  constructor(t, address) {
    const [host, port] = address.split(':');
    this.socket = connect(Number(port), host).on('error', () => {});
    this.socket.on('data', (chunk) => (this.received = Buffer.concat([this.received, chunk])));
    this.closed = new Promise((resolve) => this.socket.on('close', resolve));
    t.cleanup(() => this.socket.destroy());
  }

  async take(length) {
    while (this.received.length < length) await once(this.socket, 'data');
    const bytes = this.received.subarray(0, length);
    this.received = this.received.subarray(length);
    return bytes;
  }

  async read() {
    return JSON.parse(await this.take((await this.take(4)).readUInt32LE()));
  }

  /** Resolves to the listener's answer. `sent` then holds all that this end said. It awaits `midway()` after the hellos. */
  async shakeHands(secret = '', offer = OFFER, midway = () => {}, more = {}) {
    this.socket.write(hello(secret, undefined, more));
    await this.take(12);
    const { nonce } = await this.read();
    await midway();
    const text = JSON.stringify(offer);
    const proof = createHmac('sha256', secret).update(`dialler ${NONCE}${nonce} ${text}`).digest('hex');
    this.socket.write(message({ offer: text, proof }));
    this.sent = Buffer.concat([hello(secret), message({ offer: text, proof })]);
    return this.read();
  }
}
