// node:net and node:tls, with messages behind a 4-byte length. A variant is 'unix', 'tcp' or 'tls', then any of '-borrowed'
// and '-batched'.
import { once } from 'node:events';
import type { OnReadOpts, Socket } from 'node:net';
import type { SecureContextOptions } from 'node:tls';
import { Answers, type Client, type Contender, type Respond, type Spec } from './contender.js';
import { type Form, messageReader } from './socket-readers.js';
import { LARGE_BYTES, MessageWriter } from './socket-writer.js';
import { dial, listen } from './sockets.js';

const BATCH_BYTES = 256 * 1024;

function formOf(variant: string): Form {
  return variant.includes('borrowed') ? 'borrowed' : 'owned';
}

function secureOf({ variant, options }: Spec): SecureContextOptions | undefined {
  return variant?.startsWith('tls') ? (options?.tls as SecureContextOptions) : undefined;
}

export const contender: Contender = {
  serve(spec: Spec, respond: Respond): Promise<string> {
    const { variant = 'tcp' } = spec;
    const form = formOf(variant);
    const onConnection = (open: (onread: OnReadOpts) => Socket): void => {
      const reader = messageReader(form, (message) => {
        const reply = respond(message);
        if (!reply) return;
        // An echo is the message itself, and the next read overwrites a borrowed one.
        if (form === 'borrowed') writer.copy(reply);
        else writer.write(reply);
      });
      const writer = new MessageWriter(open(reader));
    };
    return listen(variant.startsWith('unix'), onConnection, secureOf(spec));
  },

  async connect(spec: Spec, address: string): Promise<Client> {
    const { variant = 'tcp', bytes } = spec;
    // A borrowed answer outlives its callback here, since nothing more is read until the next question is sent.
    const answers = new Answers();
    const socket = dial(address, messageReader(formOf(variant), answers.deliver), secureOf(spec));
    await once(socket, 'connect');
    const writer = new MessageWriter(socket);
    const batch = variant.includes('batched') && bytes < LARGE_BYTES ? Math.ceil(BATCH_BYTES / (bytes + 4)) : 1;
    return {
      roundTrip(data: Buffer): Promise<Uint8Array> {
        writer.write(data);
        return answers.next();
      },
      async flood(data: Buffer, count: number): Promise<void> {
        for (let left = count; left > 0; left -= batch) {
          const more = batch > 1 ? writer.copy(data, Math.min(left, batch)) : writer.write(data);
          if (!more && socket.writableNeedDrain) await once(socket, 'drain');
        }
      },
    };
  },
};
