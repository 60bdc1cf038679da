import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { assert } from '../support/kit.js';
import { ROOT } from '../support/processes.js';
import { run, test } from '../support/suite.js';

const work = mkdtempSync(`${tmpdir()}/ringlane-races-`);
process.on('exit', () => rmSync(work, { recursive: true }));

/** On Intel's processors UCX would copy with an instruction of its own, which ThreadSanitizer does not see. */
const env = { TSAN_OPTIONS: 'halt_on_error=1', UCX_BUILTIN_MEMCPY_MIN: 'inf' };
/** ThreadSanitizer needs a fixed layout of memory, which a kernel that randomises more bits would deny it. */
const start = (t, ...args) => t.start(['setarch', '-R', `${work}/races`, ...args], { env });

test('the engine builds under ThreadSanitizer', async (t) => {
  const flags = ['-std=c++17', '-fsanitize=thread', '-g1', '-O1', '-iquote', `${ROOT}native`, '-o', `${work}/races`];
  await t.run([
    'g++',
    ...flags,
    `${ROOT}test/native/races.cc`,
    `${ROOT}native/unity/engine.cc`,
    '-ldl',
    '-lrt',
    '-lssl',
    '-lcrypto',
  ]);
  assert.deepEqual(readdirSync(work), ['races']);
}, 300_000);

for (const transport of ['tcp', 'ucx']) {
  test(`two threads that share an engine never race [${transport}]`, async (t) => {
    const races = start(t, transport);
    assert.deepEqual([await races.succeeded(), races.stderr], ['150 rounds\n', '']);
  });
}

test('the check fails for an application that writes to memory which it has lent', async (t) => {
  const races = start(t, 'ucx', 'hasty');
  assert.notEqual(await races.exited, 0);
  assert.match(races.stderr, /ThreadSanitizer: data race/);
});

run();
