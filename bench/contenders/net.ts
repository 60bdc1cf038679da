// node:net, with messages behind a 4-byte length. A variant is 'unix' or 'tcp', then any of '-borrowed' and '-batched'.
import { once } from 'node:events';
import { Answers, type Client, type Contender, type Respond, type Spec } from './contender.js';
import { type Form, messageReader } from './socket-readers.js';
import { LARGE_BYTES, MessageWriter } from './socket-writer.js';
import { dial, listen } from './sockets.js';

const BATCH_BYTES = 256 * 1024;

function formOf(variant: string): Form {
  return variant.includes('borrowed') ? 'borrowed' : 'owned';
}

export const contender: Contender = {
  serve({ variant = 'tcp' }: Spec, respond: Respond): Promise<string> {
    const form = formOf(variant);
    return listen(variant.startsWith('unix'), (open) => {
      const reader = messageReader(form, (message) => {
        const reply = respond(message);
        if (!reply) return;
        // An echo is the message itself, and the next read overwrites a borrowed one.
        if (form === 'borrowed') writer.copy(reply);
        else writer.write(reply);
      });
      const writer = new MessageWriter(open(reader));
    });
  },

  async connect({ variant = 'tcp', bytes }: Spec, address: string): Promise<Client> {
    // A borrowed answer outlives its callback here, since nothing more is read until the next question is sent.
    const answers = new Answers();
    const socket = dial(address, messageReader(formOf(variant), answers.deliver));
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
