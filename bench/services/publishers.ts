// The ways to publish to several processes. None may drop an item.
import { spawn } from 'node:child_process';
import { on } from 'node:events';
import type { Subscription } from 'ringlane';
import { checkTransport } from '../trials/trial.js';

export interface Publisher {
  readonly address: string;
  /** A broker's process, whose CPU counts too. */
  readonly broker?: number;
  publish(item: Buffer, count: number): unknown;
}

export interface PubSub {
  open(): Promise<Publisher>;
  subscribe(address: string, onItem: (item: Uint8Array) => void): Promise<void>;
}

const TOPIC = 'ticks';

function ringlane(read: (subscription: Subscription, onItem: (item: Uint8Array) => void) => Promise<void>): PubSub {
  return {
    async open(): Promise<Publisher> {
      const runtime = await (await import('ringlane')).createRuntime();
      const topic = runtime.topic(TOPIC);
      return {
        address: (await runtime.listen()).address,
        publish(item: Buffer, count: number): void {
          for (let i = 0; i < count; i++) topic.publish(item);
        },
      };
    },

    async subscribe(address: string, onItem: (item: Uint8Array) => void): Promise<void> {
      const peer = await (await (await import('ringlane')).createRuntime()).connect(address);
      checkTransport(peer);
      await read(peer.subscribe(TOPIC), onItem).catch((error) => {
        // The publisher ends without a goodbye.
        if (error.code !== 'ERR_PEER_LOST') throw error;
      });
    },
  };
}

/** Over a Unix socket, with no limit on its queues, and one frame for each item. */
const zeromq: PubSub = {
  async open(): Promise<Publisher> {
    const socket = new (await import('zeromq')).Publisher({ sendHighWaterMark: 0, linger: 0 });
    const address = `ipc://@ringlane-bench-${process.pid}`;
    await socket.bind(address);
    return {
      address,
      async publish(item: Buffer, count: number): Promise<void> {
        for (let i = 0; i < count; i++) await socket.send(item);
      },
    };
  },

  async subscribe(address: string, onItem: (item: Uint8Array) => void): Promise<void> {
    const socket = new (await import('zeromq')).Subscriber({ receiveHighWaterMark: 0, linger: 0 });
    socket.connect(address);
    socket.subscribe();
    for (;;) onItem((await socket.receive())[0]);
  },
};

/** Through a nats-server on loopback. A callback is quicker than its iterator. */
const nats: PubSub = {
  async open(): Promise<Publisher> {
    const env = { PATH: `${process.env.PATH}:/usr/sbin` };
    const broker = spawn('nats-server', ['--addr', '127.0.0.1', '--port', '-1'], {
      env,
      stdio: ['ignore', 'ignore', 'pipe'],
    });
    process.on('exit', () => broker.kill('SIGKILL'));
    let log = '';
    for await (const [text] of on(broker.stderr, 'data', { signal: AbortSignal.timeout(10_000) })) {
      log += text;
      if (log.includes('Server is ready')) break;
    }
    const [address] = /127\.0\.0\.1:\d+/.exec(log) as RegExpExecArray;
    const connection = await (await import('@nats-io/transport-node')).connect({ servers: address });
    return {
      address,
      broker: broker.pid,
      publish(item: Buffer, count: number): void {
        for (let i = 0; i < count; i++) connection.publish(TOPIC, item);
      },
    };
  },

  async subscribe(address: string, onItem: (item: Uint8Array) => void): Promise<void> {
    const connection = await (await import('@nats-io/transport-node')).connect({ servers: address });
    connection.subscribe(TOPIC, { callback: (_error, message) => onItem(message.data) });
  },
};

export const PUBLISHERS: Readonly<Record<string, PubSub>> = {
  ringlane: ringlane((subscription, onItem) => subscription.forEach(({ data }) => void onItem(data))),
  'ringlane-loop': ringlane(async (subscription, onItem) => {
    for await (const { data } of subscription) onItem(data);
  }),
  zeromq,
  nats,
};
