import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { request } from 'node:http';
import { dirname } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { assert, once, range, until } from '../support/kit.js';
import { CLI, ROOT } from '../support/processes.js';
import { PYTHON } from '../support/python.js';
import { run, test } from '../support/suite.js';

const example = (name) => `${ROOT}dist/examples/${name}.js`;

test('the node binary crosses in mixed sizes, and its SHA-256 matches', async (t) => {
  const sha = createHash('sha256').update(readFileSync(process.execPath)).digest('hex');
  assert.match(
    await t.run([process.execPath, example('send-file')]),
    new RegExp(`over shm\nsent +${sha}\nreceived ${sha}`),
  );
});

test("the Jacobi solver's answer on five ranks has the bits of the one-process run", async (t) => {
  const solve = (ranks) => t.run([process.execPath, CLI, 'run', '-n', ranks, example('jacobi')]);
  const alone = await solve('1');
  assert.match(alone, /^\[0\] \d{4} steps, centre \d\d\.\d+, SHA-256 \w{64}\n$/);
  assert.equal(await solve('5'), alone);
});

test('the conjugate-gradient solver finds on a grid of ranks what it finds alone', async (t) => {
  const solve = (ranks) => t.run([process.execPath, CLI, 'run', '-n', ranks, example('conjugate-gradient')]);
  const [, norm] = /^\[0\] 1 x 1 ranks, \d+ iterations, \|x\| = (\d+\.\d\d)/.exec(await solve('1'));
  assert.match(await solve('6'), RegExp(`^\\[0\\] 2 x 3 ranks, \\d+ iterations, \\|x\\| = ${norm}`));
});

test('a slow subscriber holds up none of the other 49', async (t) => {
  assert.match(
    await t.run([process.execPath, example('fan-out')]),
    /^49 subscribers got all 1000 updates; the slow one got \d{1,2}\n$/,
  );
});

test('4K frames pass through four processes, and none is copied', async (t) => {
  const output = await t.run([process.execPath, example('video')]);
  assert.deepEqual(output.match(/(?<=copied )\d+/g), ['0', '0', '0', '0']);
  assert.match(output, /'error': 120 right frames of 120/);
  assert.match(output, /'latest': [1-9]\d* right frames of 120/);
});

test('readers of the key-value table see no torn value while its owner rewrites it', async (t) => {
  const line = '20000 of 20000 values whole over shm, from ([2-9]|\\d\\d+) generations, with \\d+ retries\n';
  assert.match(await t.run([process.execPath, example('key-value')]), RegExp(`^(${line}){2}$`));
});

test('the front end answers, keeps deadlines, and finishes its requests on SIGTERM', async (t) => {
  const server = t.start([process.execPath, example('inference/front-end')]);
  await until(() => server.stdout.includes('\n'));
  const url = server.stdout.trim();
  const post = (body, headers) => fetch(url, { method: 'POST', body, headers });
  assert.deepEqual(
    new Float32Array(await (await post(new Float32Array(4))).arrayBuffer()),
    new Float32Array(4).fill(0.25),
  );
  assert.equal((await post('odd')).status, 400);
  assert.equal((await post(new Float32Array(1 << 22), { 'timeout-ms': '1' })).status, 504);

  const late = request(url, { method: 'POST', headers: { expect: '100-continue' } });
  await once(late, 'continue');
  server.kill('SIGTERM');
  await until(() => server.stdout.includes('draining'));
  const [response] = await once(late.end(Buffer.alloc(8)), 'response');
  assert.deepEqual(await buffer(response), Buffer.from(Float32Array.of(0.5, 0.5).buffer));
  assert.deepEqual([await server.exited, server.stderr], [0, '']);
});

test('numpy filters images in two Python workers, behind a front end that outlives them', async (t) => {
  const env = { PATH: dirname(PYTHON), VIRTUAL_ENV: undefined };
  const server = t.start([process.execPath, example('image-filter/front-end')], { env });
  await until(() => server.stdout.includes('\n'));
  const post = (path, body) => fetch(`${server.stdout.trim()}/${path}`, { method: 'POST', body });
  const filtered = async (path, body) => Buffer.from(await (await post(path, body)).arrayBuffer());
  assert.deepEqual(
    [...(await filtered('blur?width=4', Uint8Array.of(90, 0, 0, 0, 0, 0, 0, 0)))],
    [40, 20, 0, 0, 20, 10, 0, 0],
  );
  const inverts = range(16).map(async (grey) =>
    assert.ok(
      (await filtered('invert?width=1920', Buffer.alloc(1920 * 1080, grey))).equals(
        Buffer.alloc(1920 * 1080, 255 - grey),
      ),
    ),
  );
  await Promise.all(inverts);
  assert.deepEqual([(await post('blur?width=2', 'odd')).status, (await post('sharpen', 'x')).status], [400, 404]);

  const children = () => readFileSync(`/proc/${server.pid}/task/${server.pid}/children`, 'utf8').trim().split(' ');
  const killed = children();
  assert.equal(killed.length, 2);
  for (const pid of killed) process.kill(Number(pid), 'SIGKILL');
  await until(() => children().every((pid) => pid && !killed.includes(pid)));
  assert.deepEqual([...(await filtered('invert?width=1', Uint8Array.of(5)))], [250]);
  server.kill('SIGTERM');
  assert.equal(await server.exited, 0);
});

run();
