import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { assert, until } from '../support/kit.js';
import { CLI, ROOT } from '../support/processes.js';
import { run, test } from '../support/suite.js';

function launch(t, source, ...args) {
  const script = join(t.directory(), 'a $script.mjs');
  writeFileSync(script, `const rank = Number(process.env.RINGLANE_RANK);\n${source}`);
  return t.start([process.execPath, CLI, 'run', '-n', '3', script, ...args]);
}

const lines = (text) => text.trimEnd().split('\n').sort();

/** Nobody may be left to reap an orphan, so a zombie has ended too. */
function hasEnded(pid) {
  try {
    return / Z /.test(readFileSync(`/proc/${pid}/stat`, 'utf8'));
  } catch (error) {
    if (error.code === 'ENOENT' || error.code === 'ESRCH') return true;
    throw error;
  }
}

const LINGER = `
  import { spawn } from 'node:child_process';
  setTimeout(() => {}, 60_000);
  console.log(process.pid, spawn('sleep', ['60'], { stdio: 'ignore' }).pid);`;

async function pidsOf(job) {
  await until(() => lines(job.stdout).length === 3);
  return lines(job.stdout).flatMap((line) => line.split(' ').slice(1));
}

test('ranks join with no options', async (t) => {
  assert.equal(
    await t.run([process.execPath, CLI, 'run', '-n', '4', `${ROOT}test/support/job.js`]),
    '[0] size 4, sum 10, over shm\n',
  );
});

test('with --keep-going the others outlive a rank, and its failure is still the exit code', async (t) => {
  const script = join(t.directory(), 'survive.mjs');
  writeFileSync(
    script,
    `import { createRuntime } from ${JSON.stringify(`${ROOT}dist/lib/index.cjs`)};
    const group = await (await createRuntime()).join();
    if (group.rank === 0) process.exit(5);
    await group.barrier().catch(() => new Promise((later) => setTimeout(later, 500)));
    console.log(await (await group.shrink()).allreduce(group.rank, 'sum'));`,
  );
  const job = t.start([process.execPath, CLI, 'run', '--keep-going', '-n', '3', script]);
  assert.deepEqual([await job.exited, lines(job.stdout)], [5, ['[1] 3', '[2] 3']]);
  assert.equal(job.stderr, 'ringlane: rank 0 exited with code 5; the others go on\n');
});

test("output is labelled by rank, and the script's arguments stay as typed", async (t) => {
  const job = launch(
    t,
    "console.log(process.argv.slice(2).join('|')); process.stderr.write('żółć');",
    '-n',
    '$(id) *',
    '--help',
  );
  assert.deepEqual(
    lines(await job.succeeded()),
    [0, 1, 2].map((rank) => `[${rank}] -n|$(id) *|--help`),
  );
  assert.deepEqual(lines(job.stderr), ['[0] żółć', '[1] żółć', '[2] żółć']);
});

test('the first failure stops the rest, even those that ignore SIGTERM, and sets the exit code', async (t) => {
  const job = launch(
    t,
    `process.on('SIGTERM', () => {}).on('SIGUSR2', () => rank === 1 && process.exit(7)); ${LINGER}`,
  );
  const pids = await pidsOf(job);
  job.kill('SIGUSR2');
  assert.equal(await job.exited, 7);
  assert.match(job.stderr, /rank 1 exited with code 7/);
  await until(() => pids.every(hasEnded));
});

test('a signal reaches every rank, and a killed launcher leaves no orphan', async (t) => {
  for (const [signal, outcome] of [
    ['SIGINT', 130],
    ['SIGKILL', 'SIGKILL'],
  ]) {
    const job = launch(t, LINGER);
    const pids = await pidsOf(job);
    job.kill(signal);
    assert.equal(await job.exited, outcome);
    await until(() => pids.every(hasEnded));
  }
});

run();
