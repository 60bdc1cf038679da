import { Readable } from 'node:stream';
import {
  assert,
  assertPattern,
  collectGarbage,
  defineService,
  fileBehind,
  holdUntilInput,
  isPending,
  KiB,
  loanOf,
  MiB,
  once,
  pattern,
  plateau,
  range,
  rejects,
  sleep,
  until,
} from '../support/kit.js';
import { run, test, testEachTransport } from '../support/suite.js';

const BORROW = { borrow: true };
const same = (data) => data;
const whole = (runtime) => until(() => runtime.stats().loans.length === 0);

testEachTransport(
  'a loan is an argument, a result and an item, for those who borrow and those who do not',
  async (t) => {
    const { runtime, near, peer } = await t.local();
    const kept = [];
    runtime.handle('borrows', async (data) => kept.push(data.subarray(0, 1)) && (await sleep(1, data)), BORROW);
    runtime.handle('owns', (data) => loanOf(runtime, data.length, 2));
    async function* twice(data) {
      yield await loanOf(runtime, data.length, 1);
      yield data;
    }
    runtime.handle('twice', twice, BORROW);
    runtime.handle('items', same, { input: 'stream', borrow: true });
    for (const size of [1, 4 * KiB, 5 * MiB]) {
      const loan = await loanOf(near, size, 1);
      const [file, part] = [fileBehind(loan.data), loan.data.subarray(0, 1)];
      const calling = peer.call('borrows', loan, BORROW);
      assert.deepEqual([loan.data.length, part.length], [0, 0]);
      const reply = await calling;
      assertPattern(reply.data, size, 1);
      assert.deepEqual([fileBehind(reply.data) === file, kept.pop().length], [t.sharesMemory, 0]);
      assertPattern(await peer.call('owns', reply), size, 2);
      const ordinary = await peer.call('borrows', pattern(size, 3), BORROW);
      assertPattern(await peer.call('borrows', ordinary), size, 3);

      const frames = async function* () {
        for (const _ of range(2)) yield await loanOf(peer, size, 1);
      };
      for (const [method, input] of [
        ['twice', await loanOf(peer, size, 1)],
        ['items', frames()],
      ]) {
        let count = 0;
        for await (const { data, release } of peer.callStream(method, input, BORROW)) {
          assertPattern(data, size, 1);
          release();
          assert.equal(data.length, 0);
          count++;
        }
        assert.equal(count, 2);
      }
    }
    await Promise.all([whole(runtime), whole(near)]);
  },
);

test('a frame goes through a chain of processes and back, changed by each, and is never copied', async (t) => {
  const stage = async ({ runtime, peer, arg: address, tell, heard }) => {
    const next = address && runtime.client(address);
    const pass = (data) => {
      data[data.length - 1]++;
      return next ? next.call('stage', data, { borrow: true }) : data;
    };
    runtime.handle('stage', pass, { borrow: true });
    runtime.intercept({ call: (_, go) => go(), handle: (_, go) => go() });
    tell((await runtime.listen()).address);
    await heard();
    return [runtime.stats().copiedBytes, runtime.stats().eagerBytes, peer.stats().loansHeld];
  };
  const { runtime, listener, child: last } = await t.pair(stage, { here: { maxLoanBytes: 8 * MiB } });
  const { peer, child: first } = await t.visitor(listener, stage, { arg: await last.heard() });
  await first.heard();
  const files = new Set();
  for (const _ of range(20)) {
    const frame = await runtime.loan(8 * MiB);
    files.add(fileBehind(frame.data.fill(1)));
    const reply = await peer.call('stage', frame, BORROW);
    files.add(fileBehind(reply.data));
    assert.deepEqual([reply.data[0], reply.data.at(-1)], [1, 3]);
    reply.release();
  }
  assert.deepEqual([files.size, runtime.stats().copiedBytes, runtime.stats().loans], [1, 0, []]);
  for (const child of [first, last]) child.tell();
  assert.deepEqual(await Promise.all([first.result, last.result]), Array(2).fill([0, 0, 0]));
});

testEachTransport('borrowed data is given up by passing it on, and a part of it is copied', async (t) => {
  const { runtime, near, peer } = await t.local();
  near.handle('same', same, BORROW);
  const twice = async (data, { peer: caller }) => {
    assertPattern(await caller.call('same', data.subarray()), MiB, 1);
    await caller.send(data);
    assert.equal(data.length, 0);
    return data;
  };
  runtime.handle('twice', twice, BORROW);
  await rejects(peer.call('twice', await loanOf(near, MiB, 1)), 'ERR_REMOTE', /already been sent.*subarray/);
  assertPattern((await peer.recv()).data, MiB, 1);
  await whole(near);
});

test('a bad argument leaves the loan with its holder, and what cannot borrow says so', async (t) => {
  const { runtime, listener, near, peer } = await t.local({ maxMessageSize: MiB });
  const loan = await loanOf(near, 100, 1);
  for (const options of [{ borrow: 1 }, { timeout: -1 }, { meta: 1 }, { tag: 1 }])
    await rejects(peer.call('any', loan, options), 'ERR_INVALID_ARGUMENT');
  assert.throws(() => near.topic('a').publish(loan, { key: null }), /key/);
  assertPattern(loan.data, 100, 1);
  await assert.rejects(peer.call('any', loan, { signal: AbortSignal.abort() }), { name: 'AbortError' });
  assert.deepEqual(near.stats().loans, []);
  await rejects(peer.call('any', loan), 'ERR_INVALID_ARGUMENT', /already been sent/);
  const client = near.client(listener.address);
  for (const lender of [near, client, near.topic('a')]) {
    await rejects(lender.loan(MiB + 1), 'ERR_MESSAGE_TOO_LARGE');
    await rejects(lender.loan(-1), 'ERR_INVALID_ARGUMENT', /size/);
    await rejects(lender.loan(1, { borrow: true }), 'ERR_INVALID_ARGUMENT', /unknown option/);
  }
  assert.throws(() => runtime.handle('pooled', { module: import.meta.url }, BORROW), /borrow must be false/);
  await rejects(peer.use(defineService('typed')).get(1, BORROW), 'ERR_INVALID_ARGUMENT', /typed service/);
  const topic = near.topic('a');
  await near.close();
  for (const lender of [near, client, topic]) await rejects(lender.loan(1), 'ERR_CLOSED');
});

test('an exhausted pool makes a loan wait, and the error and stats() say who holds what', async (t) => {
  const hold = async ({ runtime, heard }) => {
    const opened = heard();
    runtime.handle('hold', () => opened.then(() => {}), { borrow: true });
  };
  const { runtime, peer, child } = await t.pair(hold, { here: { maxLoanBytes: 3 * MiB }, there: { name: 'filter' } });
  await child.result;
  const calls = [peer.call('hold', await runtime.loan(MiB)), peer.call('hold', await runtime.loan(MiB))];
  const own = await runtime.loan(MiB);
  await until(() => peer.stats().loansHeld === 2);
  const who = `'filter' at .* \\(pid ${child.pid}\\) holds 2 \\(2097152 bytes\\); this process holds 1 \\(1048576 bytes\\)`;
  await rejects(runtime.loan(1, { timeout: 10 }), 'ERR_TIMEOUT', new RegExp(who));
  await assert.rejects(runtime.loan(1, { signal: AbortSignal.timeout(10) }), { name: 'TimeoutError' });
  const waiting = runtime.loan(2 * MiB);
  assert.ok(await isPending(waiting));
  const holders = [
    { holder: peer.info().remoteAddress, name: 'filter', pid: child.pid, loans: 2, bytes: 2 * MiB },
    { holder: 'here', loans: 1, bytes: MiB },
  ];
  assert.deepEqual(runtime.stats().loans, [{ pool: 'runtime', loanedBytes: 3 * MiB, waiting: 1, holders }]);
  child.tell();
  await Promise.all(calls);
  for (const loan of [own, await waiting]) loan.release();
  assert.deepEqual(runtime.stats().loans, []);
});

test('frames that are larger than the window still wait at a busy server, up to a bound', async (t) => {
  const serve = ({ runtime }) => void runtime.handle('first', (data) => holdUntilInput() ?? data, { borrow: true });
  const { runtime, peer, child } = await t.pair(serve, { options: { window: MiB } });
  await child.result;
  const calls = [];
  for (const _ of range(6)) calls.push(peer.call('first', await runtime.loan(2 * MiB)));
  assert.equal(await plateau(() => peer.stats().loansHeld), 4);
  for (const _ of calls) child.release();
  await Promise.all(calls);
  await whole(runtime);
});

test('a call that is given up frees its pool at once, and its handler keeps the frame as it was', async (t) => {
  const { runtime, near, peer } = await t.local({ maxLoanBytes: MiB });
  const held = [];
  runtime.handle('stuck', (data) => new Promise((resolve) => held.push({ data, resolve })), BORROW);
  for (const [seed, open] of [
    (...call) => peer.call(...call),
    (...call) => peer.callStream(...call).next(),
  ].entries()) {
    const controller = new AbortController();
    const call = open('stuck', await loanOf(near, MiB, seed), { signal: controller.signal });
    await until(() => held[seed]);
    controller.abort();
    await assert.rejects(call, { name: 'AbortError' });
  }
  (await loanOf(near, MiB, 9)).release();
  for (const [seed, { data, resolve }] of held.entries()) resolve(assertPattern(data, MiB, seed) ?? data);
  await whole(near);
});

testEachTransport(
  'a client moves a loan that no handler has seen, and never repeats one that a handler has',
  async (t) => {
    const [lacking, able, near] = [await t.runtime(), await t.runtime(), await t.runtime()];
    const client = near.client([(await lacking.listen()).address, (await able.listen()).address]);
    let runs = 0;
    able.handle('same', same, BORROW);
    for (const server of [lacking, able]) server.handle('die', (_, { peer }) => peer.destroy(void runs++), BORROW);
    await until(() => client.peers.length === 2);
    for (const seed of range(4)) assertPattern(await client.call('same', await loanOf(client, MiB, seed)), MiB, seed);
    assert.ok(client.stats().callsMoved > 0);
    assert.equal(near.stats().eagerBytes + near.stats().rendezvousBytes > 4 * MiB, !t.sharesMemory);
    const { mayHaveRun } = await rejects(
      client.call('die', await client.loan(MiB), { idempotent: true }),
      'ERR_PEER_LOST',
    );
    assert.deepEqual([mayHaveRun, runs, near.stats().loans], [true, 1, []]);
  },
);

test('a Node stream of loans that is cut short strands none', async (t) => {
  const { runtime, peer } = await t.local();
  async function* frames() {
    for (;;) yield await sleep(2, await runtime.loan(MiB));
  }
  runtime.handle('frames', () => Readable.from(frames(), { highWaterMark: 3 }));
  for (const pause of [0, 100]) {
    const items = peer.callStream('frames', '', BORROW);
    (await items.next()).value.release();
    await sleep(pause);
    await items.return();
    await whole(runtime);
  }
});

test('interceptors see loans as Buffers, and what they replace, refuse or keep still goes back', async (t) => {
  const { runtime, near, peer } = await t.local({ maxLoanBytes: MiB });
  const sizes = [];
  const measure = async (request, next) => {
    sizes.push(request.data.length);
    const result = await next();
    if (Buffer.isBuffer(result)) sizes.push(result.length);
    return result;
  };
  for (const each of [runtime, near]) each.intercept({ call: measure, handle: measure });
  runtime.handle('half', (data) => loanOf(runtime, data.length / 2, 1), BORROW);
  const reply = await peer.call('half', await near.loan(MiB), BORROW);
  assertPattern(reply.data, MiB / 2, 1);
  assert.deepEqual([sizes, near.stats().copiedBytes], [[MiB, MiB, MiB / 2, MiB / 2], 0]);
  reply.release();

  const lengthOf = async (call, method = 'half') => {
    const remove = near.intercept({ call });
    const { data, release } = await peer.call(method, await loanOf(near, MiB, 1), BORROW).finally(remove);
    const { length } = data;
    release();
    return length;
  };
  assert.equal(await lengthOf(() => 'cached'), 6);
  assert.equal(await lengthOf((request, next) => next({ ...request, data: request.data.subarray(0, 8) })), 4);
  assert.equal(await lengthOf(async (_, next) => (await next()).subarray(0, 3)), 3);
  await assert.rejects(
    lengthOf(() => assert.fail('refused')),
    /refused/,
  );
  const again = (request, next) => next().catch(() => assertPattern(request.data, MiB, 1) ?? next());
  await rejects(lengthOf(again, 'absent'), 'ERR_NO_HANDLER');
  await rejects(
    lengthOf((_, next) => next().then(() => next())),
    'ERR_INVALID_ARGUMENT',
    /already been sent/,
  );

  // The server's pool has room for one item, and this interceptor wants them all at once.
  runtime.handle('frames', async function* () {
    for (const seed of range(3)) yield await loanOf(runtime, MiB, seed);
  });
  near.intercept({
    async *call(_, next) {
      const all = [];
      for await (const item of await next()) all.push(item);
      yield* all;
    },
  });
  let seed = 0;
  await peer.callStream('frames', '', BORROW).forEach(({ data, release }) => {
    assertPattern(data, MiB, seed++);
    release();
  });
  assert.equal(seed, 3);
  await Promise.all([whole(runtime), whole(near)]);
});

test('a forgotten result or item is taken back, with a warning that names the function which asked for it', async (t) => {
  const { runtime, near, peer } = await t.local();
  runtime.handle('frame', () => runtime.loan(MiB));
  const topic = runtime.topic('frames', { retain: true });
  topic.publish(await topic.loan(MiB));
  const forgetsResult = () => peer.call('frame', '', BORROW);
  const forgetsLoan = () => near.loan(MiB);
  async function forgetsItem() {
    for await (const _ of peer.subscribe('frames', BORROW)) return topic.close();
  }
  // A hot loop before it takes few traces.
  for (const _ of range(5000)) (await near.loan(8)).release();
  const collecting = setInterval(collectGarbage, 20);
  t.cleanup(() => clearInterval(collecting));
  for (const forget of [forgetsLoan, forgetsResult, forgetsItem]) {
    const warned = once(process, 'warning');
    await forget().then(() => {});
    const [{ code, message }] = await warned;
    assert.deepEqual([code, message.split('\n')[2].trim().split(' ')[1]], ['RINGLANE_LOAN_FORGOTTEN', forget.name]);
  }
  await Promise.all([whole(runtime), whole(near)]);
});

run();
