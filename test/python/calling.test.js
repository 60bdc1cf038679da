// Python calls, and Node answers. The checks are in caller.py.
import { readFileSync } from 'node:fs';
import { assert, collect, defineService, echo, MiB, once, range } from '../support/kit.js';
import { ROOT } from '../support/processes.js';
import { python } from '../support/python.js';
import { run, test } from '../support/suite.js';

const CALLER = `${ROOT}test/python/caller.py`;
/** These go another way where no memory is shared. */
const ALSO_OVER_TCP = /any_size|messages|loans|close|goes_away/;

function serve(runtime) {
  const events = [];
  const handlers = {
    echo: (data) => data,
    events: () => JSON.stringify(events),
    context: (_, { meta, deadline }) => JSON.stringify({ meta, left: deadline - Date.now() }),
    relay: (method, { peer }) => peer.call(String(method), 'back'),
    destroy: (_, { peer }) => peer.destroy(),
    mirror: (_, context) => void echo(context).catch(() => {}),
    'cloned.get': () => Buffer.from('c1726c0101', 'hex'),
    async wait(_, { signal }) {
      await once(signal, 'abort');
      events.push(signal.reason.name === 'AbortError' ? 'AbortError' : signal.reason.code);
    },
    receive: async (_, { peer }) => void (await peer.recv()),
    release: async (_, { peer }) => (await peer.recv({ borrow: true })).release(),
    'relay stream': async (method, { peer }) => String(await collect(peer.callStream(String(method)))),
    'check order'(_, { peer }) {
      const tags = [];
      peer.onMessage((_data, tag) => tags.push(tag));
      void peer.closed.then(() => events.push(tags.every((tag, index) => tag === index) ? 'in order' : 'out of order'));
    },
    fail() {
      const cause = new AggregateError([new TypeError('first'), 7]);
      throw Object.assign(new RangeError('no room', { cause }), { code: 'NO_ROOM', details: { rooms: [1, 'é'] } });
    },
    *count(data) {
      try {
        for (let number = 0; number < Number(data); number++) yield String(number);
      } finally {
        events.push('counted');
      }
    },
    *'break off'() {
      yield 'first';
      throw new Error('second');
    },
    async *frames(data) {
      for (const number of range(Number(data))) {
        const frame = await runtime.loan(MiB);
        frame.data[MiB - 1] = number;
        yield frame;
      }
    },
    'send and close'(data, { peer }) {
      for (const tag of range(Number(data))) peer.trySend('', tag);
      void peer.close();
    },
  };
  for (const [method, handler] of Object.entries(handlers)) runtime.handle(method, handler);
  runtime.handle('invert', (data) => data.fill(255 - data[0]), { borrow: true });
  runtime.serve(defineService('users', { codec: 'json' }), {
    get: (id) => ({ id }),
    *list(count) {
      for (const id of range(count)) yield { id };
    },
  });
}

for (const [check] of readFileSync(CALLER, 'utf8').matchAll(/(?<=^def )check_\w+/gm)) {
  for (const transport of ALSO_OVER_TCP.test(check) ? ['unix', 'tcp'] : ['unix']) {
    test(`${check.slice(6).replaceAll('_', ' ')} [${transport}]`, async (t) => {
      const runtime = await t.runtime(transport === 'tcp' ? { transport } : {});
      serve(runtime);
      const { address } = await runtime.listen(transport === 'tcp' ? '127.0.0.1:0' : `${t.directory()}/node.sock`);
      const caller = python(t, [CALLER, check, address, transport]);
      await caller.succeeded();
      assert.doesNotMatch(caller.stderr, /Traceback|Warning/);
    });
  }
}

test('a script that forgets to close delivers its messages, and says goodbye', async (t) => {
  const listener = await (await t.runtime()).listen();
  const script = `import ringlane, sys
peer = ringlane.Runtime().connect(sys.argv[1])
for tag in range(3000): peer.send(bytes(1000), tag=tag)`;
  const sender = python(t, ['-c', script, listener.address]);
  const [peer, tags] = [await listener.accept(), []];
  assert.deepEqual([peer.transport, peer.info().pid], ['unix', sender.pid]);
  for await (const { tag } of peer) tags.push(tag);
  assert.deepEqual([tags, await peer.closed, await sender.exited, sender.stderr], [range(3000), undefined, 0, '']);
});

test('one that ends by an uncaught exception does not pass for whole', async (t) => {
  const listener = await (await t.runtime()).listen();
  python(t, ['-c', 'import ringlane, sys; ringlane.Runtime().connect(sys.argv[1]).flush(); 1 / 0', listener.address]);
  assert.equal((await (await listener.accept()).closed).code, 'ERR_PEER_LOST');
});

run();
