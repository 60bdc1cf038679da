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
  test(`a ring between processes loses no wake-up, and each message is read once and whole [${assist}]`, async (t) => {
    assert.match(await check(t, 'peer-ring', assist), /errors: 0/);
  });
}

const [HANG, WRONG] = [/invalid end state \(at/, /assertion violated/];

for (const [model, fault, finding, assist = 'ASSIST=1'] of [
  ['handoff', 'NO_PROGRESS_LOOK', HANG],
  ['handoff', 'NO_APPLICATION_LOOK', HANG],
  ['handoff', 'NO_WAKE_AFTER_STEP', HANG],
  ['handoff', 'NO_PARK_LOOK', HANG],
  ['handoff', 'NO_WAKE_WATCHING', HANG],
  ['handoff', 'NO_SWAP', WRONG],
  ['peer-ring', 'NO_EXCHANGE', HANG],
  ['peer-ring', 'NO_HELD', WRONG],
  ['peer-ring', 'NO_EPOCH', WRONG],
  ['peer-ring', 'NO_WAKE_ON_MOVE', HANG],
  ['peer-ring', 'NO_ROUSED', HANG, 'ASSIST=0'],
]) {
  test(`the check of ${model} fails with ${fault}`, async (t) => {
    assert.match(await check(t, model, assist, fault), finding);
  });
}

run();
