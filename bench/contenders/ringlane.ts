import { createRuntime, type Peer, type Runtime } from 'ringlane';
import type { Client, Contender, Respond, Spec } from './contender.js';

/** Variants: 'blocking', 'promises' (await send, for await), 'shared' (alloc() and posted receives), 'calls'. */
async function answer(
  runtime: Runtime,
  peer: Peer,
  { variant, bytes, scenario }: Spec,
  respond: Respond,
): Promise<void> {
  if (variant === 'blocking') {
    for (;;) peer.sendSync(respond(peer.recvSync().data) as Uint8Array);
  } else if (variant === 'shared') {
    const options = { into: runtime.alloc(bytes) };
    for (;;) {
      const reply = respond((await peer.recv(options)).data);
      if (reply) await peer.send(reply);
    }
  } else if (variant === 'promises' || (scenario !== 'flood' && variant !== 'calls')) {
    for await (const { data } of peer) {
      const reply = respond(data);
      if (reply) await peer.send(reply);
    }
  } else {
    peer.onMessage((data) => {
      const reply = respond(data);
      if (reply) peer.trySend(reply);
    });
  }
}

function clientOf(runtime: Runtime, peer: Peer, { variant, bytes }: Spec): Client {
  const awaited = async (data: Buffer): Promise<Buffer> => {
    await peer.send(data);
    return (await peer.recv()).data;
  };
  const blocking = (data: Buffer): Buffer => {
    peer.sendSync(data);
    return peer.recvSync().data;
  };
  return {
    payload: variant === 'shared' ? runtime.alloc(bytes) : undefined,
    roundTrip: variant === 'blocking' ? blocking : variant === 'calls' ? (data) => peer.call('echo', data) : awaited,
    async flood(data: Buffer, count: number): Promise<void> {
      if (variant) for (let i = 0; i < count; i++) await peer.send(data);
      else for (let i = 0; i < count; i++) while (!peer.trySend(data)) await peer.drain();
    },
  };
}

export const contender: Contender = {
  async serve(spec: Spec, respond: Respond): Promise<string> {
    const runtime = await createRuntime(spec.options);
    const listener = await runtime.listen();
    runtime.handle('echo', respond);
    // The measured peer connects first.
    void listener.accept().then((peer) => answer(runtime, peer, spec, respond).catch(() => process.exit()));
    return listener.address;
  },

  async connect(spec: Spec, address: string): Promise<Client> {
    const runtime = await createRuntime(spec.options);
    const peer = await runtime.connect(address);
    const expected = spec.options?.transport === 'tcp' ? 'tcp' : 'ucx-shm';
    if (peer.transport !== expected)
      throw new Error(`got ${peer.transport}: ${JSON.stringify(peer.info().passedOver)}`);
    for (let i = 0; i < (spec.idlePeers ?? 0); i++) await runtime.connect(address);
    return clientOf(runtime, peer, spec);
  },
};
