import { Pair } from 'zeromq';
import type { Client, Contender, Respond, Spec } from './contender.js';

/** Its queue counts messages, so large ones need a short queue to stay in memory. */
function socketFor({ bytes }: Spec): Pair {
  const most = Math.min(1000, Math.ceil((16 << 20) / bytes));
  return new Pair({ sendHighWaterMark: most, receiveHighWaterMark: most, linger: 0 });
}

export const contender: Contender = {
  async serve(spec: Spec, respond: Respond): Promise<string> {
    const socket = socketFor(spec);
    const address = `ipc://@ringlane-bench-${process.pid}`;
    await socket.bind(address);
    void (async (): Promise<void> => {
      for await (const [message] of socket) {
        const reply = respond(message);
        if (reply) await socket.send(reply);
      }
    })();
    return address;
  },

  async connect(spec: Spec, address: string): Promise<Client> {
    const socket = socketFor(spec);
    socket.connect(address);
    return {
      async roundTrip(data: Buffer): Promise<Uint8Array> {
        await socket.send(data);
        return (await socket.receive())[0];
      },
      async flood(data: Buffer, count: number): Promise<void> {
        for (let i = 0; i < count; i++) await socket.send(data);
      },
    };
  },
};
