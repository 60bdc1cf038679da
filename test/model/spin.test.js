import { fileURLToPath } from 'node:url';
import { assert } from '../support/kit.js';
import { run, test } from '../support/suite.js';

/** Resolves to the report of an exhaustive search. */
async function check(t, model, ...switches) {
  const path = fileURLToPath(new URL(`${model}.pml`, import.meta.url));
  const options = { cwd: t.directory() };
  await t.run(['spin', ...switches.map((name) => `-D${name}`), '-a', path], options);
  // A search that has a fault to find ends at once, so optimizing it would take longer than it saves.
  const optimize = switches.some((name) => name.startsWith('NO_')) ? '-O0' : '-O1';
  await t.run(['cc', optimize, '-DSAFETY', '-DMEMLIM=2048', '-o', 'pan', 'pan.c'], options);
  const pan = t.start(['./pan', '-m1000000', '-n'], options);
  await pan.exited;
  assert.doesNotMatch(pan.stdout, /depth too small|out of memory|MEMLIM/);
  return pan.stdout;
}

for (const assist of ['ASSIST=1', 'ASSIST=0']) {
  test(`the handoff loses no wake-up and never has two owners [${assist}]`, async (t) => {
    assert.match(await check(t, 'handoff', assist), /errors: 0/);
  });
}

test('a ring between processes loses no wake-up, and each message is read once and whole', async (t) => {
  assert.match(await check(t, 'peer-ring'), /errors: 0/);
});

const [HANG, WRONG] = [/invalid end state \(at/, /assertion violated/];

for (const [model, fault, finding] of [
  ['handoff', 'NO_PROGRESS_LOOK', HANG],
  ['handoff', 'NO_APPLICATION_LOOK', HANG],
  ['handoff', 'NO_WAKE_AFTER_STEP', HANG],
  ['handoff', 'NO_PARK_LOOK', HANG],
  ['handoff', 'NO_WAKE_WATCHING', HANG],
  ['handoff', 'NO_SWAP', WRONG],
  ['peer-ring', 'NO_EXCHANGE', HANG],
  ['peer-ring', 'NO_SECOND_LOOK', HANG],
  ['peer-ring', 'NO_BELL_FOR_ROOM', HANG],
  ['peer-ring', 'NO_KEEPING', WRONG],
  ['peer-ring', 'NO_DRAIN', WRONG],
]) {
  test(`the check of ${model} fails with ${fault}`, async (t) => {
    assert.match(await check(t, model, 'ASSIST=1', fault), finding);
  });
}

run();
