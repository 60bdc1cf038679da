import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { WebSocket, WebSocketServer } from 'ws';
import { Answers, type Client, type Contender, type Respond, type Spec } from './contender.js';

export const contender: Contender = {
  async serve(_spec: Spec, respond: Respond): Promise<string> {
    const server = new WebSocketServer({ host: '127.0.0.1', port: 0 });
    server.on('connection', (socket) => {
      socket.on('message', (message: Buffer) => {
        const reply = respond(message);
        if (reply) socket.send(reply);
      });
    });
    await once(server, 'listening');
    return `ws://127.0.0.1:${(server.address() as AddressInfo).port}`;
  },

  async connect(_spec: Spec, address: string): Promise<Client> {
    // A mask of zeros lets ws skip masking, which guards against proxies that are not here.
    const socket = new WebSocket(address, { perMessageDeflate: false, generateMask: (mask) => void mask.fill(0) });
    await once(socket, 'open');
    const answers = new Answers();
    socket.on('message', answers.deliver);
    return {
      roundTrip(data: Buffer): Promise<Uint8Array> {
        socket.send(data);
        return answers.next();
      },
      async flood(data: Buffer, count: number): Promise<void> {
        for (let i = 0; i < count; i++) {
          if (socket.bufferedAmount < 1 << 20) socket.send(data);
          else await new Promise((resolve) => socket.send(data, resolve));
        }
      },
    };
  },
};
