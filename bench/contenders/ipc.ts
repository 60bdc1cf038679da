// child_process IPC, with advanced serialization so that bytes stay bytes. The trial's own messages are not Buffers.
import type { ChildProcess } from 'node:child_process';
import { Answers, type Client, type Contender, type Respond, type Spec } from './contender.js';

export const contender: Contender = {
  async serve(_spec: Spec, respond: Respond): Promise<string> {
    process.on('message', (message) => {
      const reply = message instanceof Uint8Array && respond(message);
      if (reply) process.send?.(reply);
    });
    return '';
  },

  async connect(_spec: Spec, _address: string, server: ChildProcess): Promise<Client> {
    const answers = new Answers();
    server.on('message', (message) => message instanceof Uint8Array && answers.deliver(message));
    return {
      roundTrip(data: Buffer): Promise<Uint8Array> {
        server.send(data);
        return answers.next();
      },
      async flood(data: Buffer, count: number): Promise<void> {
        for (let i = 1; i < count; i++) server.send(data);
        await new Promise((resolve) => server.send(data, resolve));
      },
    };
  },
};
