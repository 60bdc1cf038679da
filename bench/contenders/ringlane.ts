import { createRuntime, type Loan, type Peer, type Runtime } from 'ringlane';
import { checkTransport } from '../trials/trial.js';
import type { Client, Contender, Respond, Spec } from './contender.js';

const BORROW = { borrow: true } as const;
const DEADLINE = { timeout: 5000 } as const;
/** More than are ever in flight. */
const TAGS = 1024;

/**
 * Variants: 'blocking', 'promises' (await send, for await), 'borrowed' (a handler that borrows), 'shared' (alloc() and
 * posted receives), 'loans' (each end answers with a loan of its own), 'calls', 'client' (calls through a Client),
 * 'loan calls' (the handler gives back the loan that it got), 'deadline calls', 'by hand' (a reply has its request's tag).
 */
async function answer(
  runtime: Runtime,
  peer: Peer,
  { variant, bytes, scenario }: Spec,
  respond: Respond,
): Promise<void> {
  if (variant === 'blocking') {
    for (;;) peer.sendSync(respond(peer.recvSync().data) as Uint8Array);
  } else if (variant === 'by hand') {
    peer.onMessage((data, tag) => void peer.trySend(respond(data) as Uint8Array, tag));
  } else if (variant === 'loans') {
    for (;;) {
      const question = await peer.recv(BORROW);
      const loan = await peer.loan(bytes);
      copyEnds(loan.data, question.data);
      question.release();
      await peer.send(loan);
    }
  } else if (variant === 'shared') {
    const options = { into: runtime.alloc(bytes) };
    for (;;) {
      const reply = respond((await peer.recv(options)).data);
      if (reply) await peer.send(reply);
    }
  } else if (variant === 'promises' || (scenario !== 'flood' && !variant?.endsWith('calls') && variant !== 'client')) {
    for await (const { data } of peer) {
      const reply = respond(data);
      if (reply) await peer.send(reply);
    }
  } else {
    peer.onMessage(
      (data) => {
        const reply = respond(data);
        if (reply) peer.trySend(reply);
      },
      { borrow: variant === 'borrowed' },
    );
  }
}

/** Filling a loan is the application's work, so only its first and last bytes are written and checked. */
function copyEnds(target: Uint8Array, source: Uint8Array): void {
  target[0] = source[0];
  target[target.length - 1] = source[source.length - 1];
}

async function loanRoundTrip(peer: Peer, data: Buffer): Promise<Buffer> {
  const loan = await peer.loan(data.length);
  copyEnds(loan.data, data);
  await peer.send(loan);
  return checked(await peer.recv(BORROW), data);
}

async function loanCall(peer: Peer, data: Buffer): Promise<Buffer> {
  const loan = await peer.loan(data.length);
  copyEnds(loan.data, data);
  return checked(await peer.call('echo', loan, BORROW), data);
}

function checked(answer: Loan, data: Buffer): Buffer {
  if (answer.data.length !== data.length || answer.data[0] !== data[0] || answer.data.at(-1) !== data.at(-1)) {
    throw new Error('a loan came back changed');
  }
  answer.release();
  return data;
}

/** The least that gives a promise for each reply: it has no deadline, no errors and no backpressure. */
function requestsByHand(peer: Peer): Client['roundTrip'] {
  const waiting = Array<(reply: Buffer) => void>(TAGS);
  let tag = 0;
  peer.onMessage((reply, repliedTo) => waiting[repliedTo](reply));
  return (data) =>
    new Promise((resolve) => {
      tag = (tag + 1) % TAGS;
      waiting[tag] = resolve;
      peer.trySend(data, tag);
    });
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
  const special: Record<string, Client['roundTrip']> = {
    blocking,
    calls: (data) => peer.call('echo', data),
    'deadline calls': (data) => peer.call('echo', data, DEADLINE),
    loans: (data) => loanRoundTrip(peer, data),
    'loan calls': (data) => loanCall(peer, data),
  };
  const awaits = variant === 'promises' || variant === 'shared' || (variant === 'borrowed' && bytes > 65536);
  return {
    payload: variant === 'shared' ? runtime.alloc(bytes) : undefined,
    roundTrip: variant === 'by hand' ? requestsByHand(peer) : (special[variant ?? ''] ?? awaited),
    async flood(data: Buffer, count: number): Promise<void> {
      if (awaits) for (let i = 0; i < count; i++) await peer.send(data);
      else for (let i = 0; i < count; i++) while (!peer.trySend(data)) await peer.drain();
    },
  };
}

export const contender: Contender = {
  async serve(spec: Spec, respond: Respond): Promise<string> {
    const runtime = await createRuntime(spec.options);
    const listener = await runtime.listen(spec.sidecar?.address);
    runtime.handle('echo', respond, { borrow: spec.variant === 'loan calls' });
    // The measured peer connects first.
    void listener.accept().then((peer) => answer(runtime, peer, spec, respond).catch(() => process.exit()));
    return listener.address;
  },

  async connect(spec: Spec, address: string): Promise<Client> {
    const runtime = await createRuntime(spec.options);
    const client = spec.variant === 'client' ? runtime.client(address) : undefined;
    await client?.ready();
    const peer = client?.peers[0] ?? (await runtime.connect(address));
    const { tls, uid } = checkTransport(peer, spec.options).info();
    if (!tls !== !(spec.options?.tls || spec.options?.secret)) throw new Error(`got ${tls ? 'TLS' : 'no TLS'}`);
    if (spec.sidecar && uid !== spec.sidecar.uid) throw new Error(`the sidecar is user ${uid}`);
    for (let i = 0; i < (spec.idlePeers ?? 0); i++) checkTransport(await runtime.connect(address), spec.options);
    return { ...clientOf(runtime, peer, spec), ...(client && { roundTrip: (data) => client.call('echo', data) }) };
  },
};
