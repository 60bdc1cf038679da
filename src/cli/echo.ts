// The far end of `perf` and of `doctor`'s self-test.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { entryPath } from '../base/package.js';
import type { Listener, Peer, Region, Runtime } from '../index.js';

/** Unless they are borrowed, large messages have tags of their own, because they go to posted receives and not to handlers. */
export const Tag = { Echo: 0, Discard: 1, LargeEcho: 2, LargeDiscard: 3, Mark: 4 } as const;

export type Pair = { readonly runtime: Runtime; readonly peer: Peer };

function ignore(): void {}

async function receiveInto(peer: Peer, tag: number, into: Buffer, signal: AbortSignal): Promise<void> {
  for (;;) {
    const { data } = await peer.recv({ tag, into, signal });
    if (tag === Tag.LargeEcho) await peer.send(data);
  }
}

/** Returns the function that stops it. */
function answer(peer: Peer, borrow: boolean): () => void {
  const handler = (data: Buffer, tag: number): void => {
    if (tag !== Tag.Discard && !peer.trySend(data)) peer.send(Buffer.from(data)).catch(ignore);
  };
  return peer.onMessage(handler, { borrow });
}

/** Serves until the listener closes. */
export async function serve(runtime: Runtime, listener: Listener): Promise<void> {
  const loops = new WeakMap<Peer, AbortController>();
  const handlers = new WeakMap<Peer, () => void>();
  const regions = new WeakMap<Peer, Region>();
  runtime.handle('expect', (size, { peer }) => {
    loops.get(peer)?.abort();
    const loop = new AbortController();
    loops.set(peer, loop);
    for (const tag of [Tag.LargeEcho, Tag.LargeDiscard]) {
      receiveInto(peer, tag, runtime.alloc(Number(size)), loop.signal).catch(ignore);
    }
  });
  runtime.handle('borrow', (_, { peer }) => {
    loops.get(peer)?.abort();
    handlers.get(peer)?.();
    handlers.set(peer, answer(peer, true));
  });
  runtime.handle('expose', (size, { peer }) => {
    void regions.get(peer)?.close();
    const region = runtime.expose(runtime.alloc(Number(size)), { writable: true });
    regions.set(peer, region);
    void peer.closed.then(() => region.close());
    return region.key;
  });
  for await (const peer of listener) handlers.set(peer, answer(peer, false));
}

/** Starts a server in another process, which ends when this one does or when `stop` is called. */
export async function startEcho(flags: string[], env?: NodeJS.ProcessEnv): Promise<{ address: string; stop(): void }> {
  const child = fork(entryPath('cli.js'), ['perf', '--listen', '127.0.0.1:0', ...flags], {
    env: { ...process.env, ...env },
    stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
  });
  const [address] = await Promise.race([once(child, 'message'), once(child, 'exit')]);
  if (typeof address !== 'string') throw new Error('the second process did not start');
  return { address, stop: () => child.connected && child.disconnect() };
}
