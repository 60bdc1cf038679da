import { resolveOptions } from '../../dist/src/base/options.js';
import { assert, createRuntime, echo, KiB, MiB, rejects } from '../support/kit.js';
import { run, test } from '../support/suite.js';

function withVariables(variables, action) {
  Object.assign(process.env, variables);
  try {
    return action();
  } finally {
    for (const name of Object.keys(variables)) delete process.env[name];
  }
}

test('a bad option is refused with its name, its value and what is allowed', async () => {
  for (const [options, message] of [
    [{ ringsize: 4096 }, /unknown option 'ringsize'.*ringSize/],
    [{ ringSize: 5000 }, /ringSize must be a power of two from 4KiB.*5000/],
    [{ ringSize: 2048 }, /ringSize.*2048/],
    [{ threads: 0 }, /threads must be an integer from 1.*0/],
    [{ threads: 1.5 }, /threads.*1\.5/],
    [{ assist: 'no' }, /assist must be true or false.*'no'/],
    [{ spinMicros: -1 }, /spinMicros.*-1/],
    [{ cpus: [] }, /cpus/],
    [{ cpus: [1023] }, /cpus names CPU 1023/],
    [{ transport: 'rdma' }, /'auto', 'ucx', 'tcp'.*'rdma'/],
    [{ window: Number.NaN }, /window.*NaN/],
    [{ maxMessageSize: 2 ** 32 + 1 }, /maxMessageSize.*4GiB/],
    [{ peerTimeout: null }, /peerTimeout.*null/],
    ...[123456, ' \n', Buffer.of(0xff, 1), Buffer.from('horse', 'utf16le'), String(Buffer.of(0xe9))].map((secret) => [
      { secret },
      /^option secret must be UTF-8 text that is not blank, .*base64\)$/,
    ]),
    [{ ucx: { UCX_TLS: 'tcp' } }, /without the UCX_ prefix/],
    ...['TLSS', 'NET_DEVICE', 'TCP_CONN_NBB', 'IB_GID_INDX'].map((name) => [
      { ucx: { [name]: '1' } },
      RegExp(`no setting ${name};`),
    ]),
    [{ ucx: { MAX_EAGER_RAILS: 'many' } }, /MAX_EAGER_RAILS=many/],
    ['fast', /must be an object/],
  ]) {
    await rejects(createRuntime(options), 'ERR_INVALID_OPTION', message);
  }
});

test('variables take what people type, and code wins', () => {
  const variables = {
    RINGLANE_RING_SIZE: ' 64 KiB ',
    RINGLANE_WINDOW: '1.5mb',
    RINGLANE_ASSIST: 'FALSE',
    RINGLANE_INSECURE: 'On',
    RINGLANE_TRANSPORT: 'TCP\r',
    RINGLANE_CPUS: '0, 1',
    RINGLANE_THREADS: '3',
    RINGLANE_SECRET: '',
  };
  const settings = withVariables(variables, () => resolveOptions({ threads: 2, maxMessageSize: '1MiB' }));
  const expected = {
    ringSize: 64 * KiB,
    window: 1.5 * MiB,
    assist: false,
    insecure: true,
    transport: 'tcp',
    cpus: [0, 1],
  };
  assert.deepEqual(settings, { ...resolveOptions({}), ...expected, threads: 2, maxMessageSize: MiB });
  for (const [name, value] of Object.entries({
    RINGLANE_THREADS: '2x',
    RINGLANE_PEER_TIMEOUT: '10s',
    RINGLANE_ASSIST: 'maybe',
  })) {
    assert.throws(() => withVariables({ [name]: value }, () => resolveOptions({})), {
      code: 'ERR_INVALID_OPTION',
      message: new RegExp(`${name}.*'${value}'`),
    });
  }
});

test('a secret is the same from a variable, a string and a Buffer, however its file was saved', async (t) => {
  const { address } = await (await t.runtime({ transport: 'tcp', secret: 'correct\nhörse' })).listen();
  const dial = async (runtime) => (await runtime).connect(address);
  const withSecret = (secret) => t.runtime({ transport: 'tcp', secret });
  for (const saved of ['correct\nhörse\n', '\ufeffcorrect\r\nhörse\r\n', ' correct\rhörse \n\n']) {
    await dial(withSecret(saved));
    await dial(withSecret(Buffer.from(saved)));
    await dial(withVariables({ RINGLANE_SECRET: saved }, withSecret));
  }
  await rejects(dial(withSecret('correct hörse')), 'ERR_AUTH', /the secrets differ/);
  await rejects(
    withVariables({ RINGLANE_SECRET: ' \n' }, withSecret),
    'ERR_INVALID_OPTION',
    /RINGLANE_SECRET.*not blank/,
  );
});

test('addresses work as people write them, or are refused by name', async (t) => {
  const runtime = await t.runtime();
  const port = (await runtime.listen(' 127.0.0.1:0 ')).address.split(':')[1];
  for (const address of [
    `localhost:${port}`,
    ` 127.0.0.1:${port}\n`,
    (await runtime.listen('[::1]:0')).address,
    (await runtime.listen('localhost:0')).address,
  ]) {
    assert.equal((await runtime.connect(address)).transport, 'shm');
  }
  for (const address of ['', 'localhost', '7000', ':7000', '::1:7000', '[x]:1', 'a:70000', 'tcp://a:1', 7000, null]) {
    await rejects(runtime.listen(address), 'ERR_INVALID_ARGUMENT', /host:port/);
    await rejects(runtime.connect(address), 'ERR_INVALID_ARGUMENT', /host:port/);
  }
  await rejects(runtime.listen(`127.0.0.1:${port}`), 'ERR_LISTEN', /EADDRINUSE/);
  await rejects(runtime.listen('0.0.0.0:0'), 'ERR_LISTEN', /secret/);
});

test('bad arguments reject without throwing, and cost no message', async (t) => {
  const { peer, runtime, listener } = await t.pair(echo, { there: { maxMessageSize: KiB } });
  await peer.send('kept');
  const detached = new Uint8Array(8);
  structuredClone(detached.buffer, { transfer: [detached.buffer] });
  const bad = [
    ...[5, null, undefined, {}, [1], detached].map((data) => [() => peer.send(data), /data/]),
    ...[-1, 1.5, 2 ** 32, '1', null, 1n].flatMap((tag) => [
      [() => peer.send('', { tag }), /tag/],
      [() => peer.recv({ tag }), /tag/],
    ]),
    [() => peer.send('', 7), /options/],
    [() => peer.recv({ tags: 1 }), /'tags'/],
    [() => peer.recv({ into: 'text' }), /into/],
    [() => peer.recv({ signal: {} }), /signal/],
    [() => peer.call(''), /method/],
    [() => peer.call('m', '', { timeout: -1 }), /timeout/],
    [() => peer.call('m', '', { meta: { n: 1 } }), /meta/],
    [() => peer.call('m', '', { meta: { long: 'x'.repeat(8 * KiB) } }), /meta has \d+ bytes/],
    [() => runtime.connect('127.0.0.1:0'), /port above 0/],
    [() => peer.flush({ timeout: 5 }), /'timeout'; the options are signal/],
    [() => runtime.listen('127.0.0.1:0', { backlog: 5 }), /'backlog'; listen has no options/],
    ...[peer, runtime, listener, await runtime.join({ rank: 0, size: 1 })].map((each) => [
      () => each.close({ timeout: 5 }),
      /'timeout'; close has no/,
    ]),
  ];
  for (const [attempt, message] of bad) await rejects(attempt(), 'ERR_INVALID_ARGUMENT', message);
  for (const attempt of [
    () => peer.trySend({}),
    () => peer.trySend('', -1),
    () => peer.sendSync(1),
    () => peer.onMessage(),
    () => runtime.alloc(-1),
    () => runtime.alloc(1, { fill: 1 }),
    () => peer.openStream({ name: 'upload' }),
    () => peer.destroy({ force: true }),
    () => runtime.handle('m'),
  ]) {
    assert.throws(attempt, { name: 'RinglaneError', code: 'ERR_INVALID_ARGUMENT' });
  }
  await rejects(peer.send(Buffer.alloc(KiB + 1)), 'ERR_MESSAGE_TOO_LARGE', /1025 bytes.*the peer is 1024/);
  await rejects(peer.call('m', Buffer.alloc(KiB + 1)), 'ERR_MESSAGE_TOO_LARGE');
  assert.throws(() => peer.trySend(Buffer.alloc(KiB + 1)), { code: 'ERR_MESSAGE_TOO_LARGE' });
  await peer.send(Buffer.alloc(KiB));
  assert.deepEqual([String((await peer.recv()).data), (await peer.recv()).data.length], ['kept', KiB]);
});

test('a method without options may still be the listener of an event', async (t) => {
  const { peer, runtime } = await t.pair(echo);
  await peer.close(new Event('abort'));
  await runtime.close('SIGTERM', 15);
  assert.equal(await peer.closed, undefined);
});

run();
