// node:net, with messages behind a 4-byte length. Variants: 'unix' or 'tcp', and either with '-batched'.
import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { Answers, type Client, type Contender, type Respond, type Spec } from './contender.js';

const BATCH_BYTES = 64 * 1024;

/** A message that lies within one chunk is a view of it. Only one that spans chunks is copied. */
export function readMessages(socket: Socket, deliver: (message: Buffer) => void): void {
  const header = Buffer.alloc(4);
  let partial: Buffer | undefined;
  let filled = 0;
  socket.on('data', (chunk: Buffer) => {
    for (let at = 0; at < chunk.length; ) {
      if (filled === 0 && !partial && at + 4 <= chunk.length && at + 4 + chunk.readUInt32LE(at) <= chunk.length) {
        const end = at + 4 + chunk.readUInt32LE(at);
        deliver(chunk.subarray(at + 4, end));
        at = end;
        continue;
      }
      const copied = chunk.copy(partial ?? header, filled, at);
      at += copied;
      filled += copied;
      if (!partial && filled === 4) {
        partial = Buffer.allocUnsafe(header.readUInt32LE());
        filled = 0;
      }
      if (partial && filled === partial.length) {
        deliver(partial);
        partial = undefined;
        filled = 0;
      }
    }
  });
}

/** `count` copies of a message in one write. A large one is not copied: its header goes beside it in a writev. */
export function writeMessages(socket: Socket, data: Uint8Array, count: number = 1): boolean {
  const large = data.length >= BATCH_BYTES;
  const stride = 4 + (large ? 0 : data.length);
  const bytes = Buffer.allocUnsafe(stride * count);
  for (let at = 0; at < bytes.length; at += stride) {
    bytes.writeUInt32LE(data.length, at);
    if (!large) bytes.set(data, at + 4);
  }
  if (!large) return socket.write(bytes);
  socket.cork();
  socket.write(bytes);
  socket.write(data);
  socket.uncork();
  return socket.writableLength < 4 * BATCH_BYTES;
}

export function dial(address: string): Socket {
  return address.startsWith('\0')
    ? connect(address)
    : connect({ host: '127.0.0.1', port: Number(address), noDelay: true });
}

export async function listen(unix: boolean, onSocket: (socket: Socket) => void): Promise<string> {
  const server = createServer({ noDelay: true, allowHalfOpen: true }, (socket) =>
    onSocket(socket.on('error', () => process.exit())),
  );
  const path = `\0ringlane-bench-${process.pid}`;
  await once(unix ? server.listen(path) : server.listen(0, '127.0.0.1'), 'listening');
  return unix ? path : String((server.address() as AddressInfo).port);
}

export const contender: Contender = {
  serve({ variant }: Spec, respond: Respond): Promise<string> {
    return listen(variant?.startsWith('unix') === true, (socket) => {
      readMessages(socket, (message) => {
        const reply = respond(message);
        if (reply) writeMessages(socket, reply);
      });
    });
  },

  async connect({ variant, bytes }: Spec, address: string): Promise<Client> {
    const socket = dial(address);
    await once(socket, 'connect');
    const answers = new Answers();
    readMessages(socket, answers.deliver);
    const batch = variant?.endsWith('batched') && bytes < BATCH_BYTES ? Math.ceil(BATCH_BYTES / (bytes + 4)) : 1;
    return {
      roundTrip(data: Buffer): Promise<Uint8Array> {
        writeMessages(socket, data);
        return answers.next();
      },
      async flood(data: Buffer, count: number): Promise<void> {
        for (let left = count; left > 0; left -= batch) {
          if (!writeMessages(socket, data, Math.min(left, batch)) && socket.writableNeedDrain)
            await once(socket, 'drain');
        }
      },
    };
  },
};
