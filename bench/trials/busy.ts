// A sender that computes in 5 ms slices, and sends just before each. The receiver times the last message's delivery.
import { once } from 'node:events';
import { createHistogram, performance } from 'node:perf_hooks';
import { setImmediate as turn } from 'node:timers/promises';
import { createRuntime } from 'ringlane';
import { messageReader } from '../contenders/socket-readers.js';
import { MessageWriter } from '../contenders/socket-writer.js';
import { dial, listen } from '../contenders/sockets.js';
import { announce, checkTransport, isServer, parameters, percentiles, report, startServer } from './trial.js';

const SLICE_MS = 5;
const WARM_UP = 100;
const SLICES = 200;
const { ringlane, bytes } = parameters<{ ringlane: boolean; bytes: number }>();

async function serve(): Promise<void> {
  const histogram = createHistogram();
  let received = 0;
  const onMessage = (message: Uint8Array): void => {
    const now = process.hrtime.bigint();
    const sent = new DataView(message.buffer, message.byteOffset).getBigInt64(0, true);
    if (++received > WARM_UP) histogram.record(now - sent);
    if (received === WARM_UP + SLICES) process.send?.(percentiles(histogram));
  };
  if (!ringlane) return announce(await listen(true, (open) => open(messageReader('owned', onMessage))));
  const listener = await (await createRuntime()).listen();
  announce(listener.address);
  (await listener.accept()).onMessage(onMessage);
}

async function drive(): Promise<void> {
  const { server, address } = await startServer();
  const delivery = once(server, 'message');
  const peer = ringlane ? checkTransport(await (await createRuntime()).connect(address)) : undefined;
  const writer = ringlane ? undefined : new MessageWriter(dial(address));
  const delays = createHistogram();
  // A socket keeps a Buffer until it is written, so each message has its own.
  for (const [slice, data] of Array.from({ length: WARM_UP + SLICES }, () => Buffer.alloc(bytes, 1)).entries()) {
    const start = performance.now();
    data.writeBigInt64LE(process.hrtime.bigint());
    if (writer) writer.write(data);
    else void peer?.send(data);
    for (const end = performance.now() + SLICE_MS; performance.now() < end; );
    await turn();
    if (slice >= WARM_UP) delays.record(Math.ceil((performance.now() - start - SLICE_MS) * 1e6));
  }
  report({ ...(await delivery)[0], loopDelay: percentiles(delays).p50 });
}

await (isServer ? serve() : drive());
