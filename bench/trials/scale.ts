// Microseconds for each of `count` things, which should not grow with `count`.
import { performance } from 'node:perf_hooks';
import { createRuntime, type Peer } from 'ringlane';
import { announce, checkTransport, isServer, parameters, report, startServer, WARM_UP_MS } from './trial.js';

const { what, count } = parameters<{ what: 'messages' | 'receives' | 'peers' | 'bare promises'; count: number }>();
const runtime = await createRuntime();
const indexes = Array.from({ length: count }, (_, index) => index);

async function onePass(address: string, peer: Peer): Promise<unknown> {
  if (what === 'peers') {
    const peers: Peer[] = [];
    for (const _ of indexes) peers.push(checkTransport(await runtime.connect(address)));
    await Promise.all(peers.map((each) => each.send('x').then(() => each.recv())));
    return Promise.all(peers.map((each) => each.close()));
  }
  if (what === 'bare promises') {
    // The control: what V8 charges for keeping this many results and their promises alive, with no ringlane.
    const resolvers: ((message: Buffer) => void)[] = [];
    const all = Promise.all(indexes.map(() => new Promise((resolve) => resolvers.push(resolve))));
    for (const resolve of resolvers) resolve(Buffer.from('x'));
    return all;
  }
  // Receives are posted in the opposite order to the messages, which is the worst for a matcher that scans.
  const receives = indexes.map((index) => peer.recv(what === 'receives' ? { tag: count - 1 - index } : undefined));
  return Promise.all([...indexes.map((tag) => peer.send('x', { tag })), ...receives]);
}

if (isServer) {
  const listener = await runtime.listen();
  announce(listener.address);
  for await (const peer of listener) peer.onMessage((data, tag) => void peer.send(data, { tag }));
} else {
  const { address } = await startServer();
  const peer = checkTransport(await runtime.connect(address));
  for (const end = performance.now() + WARM_UP_MS; performance.now() < end; ) await onePass(address, peer);
  const start = performance.now();
  let done = 0;
  for (; performance.now() - start < 1000; done += count) await onePass(address, peer);
  report({ each: ((performance.now() - start) * 1000) / done });
}
