import { fileURLToPath } from 'node:url';
import { assert } from '../support/kit.js';
import { run, test } from '../support/suite.js';

const MODEL = fileURLToPath(new URL('handoff.pml', import.meta.url));

/** Resolves to the report of an exhaustive search. */
async function check(t, ...switches) {
  const options = { cwd: t.directory() };
  await t.run(['spin', ...switches.map((name) => `-D${name}`), '-a', MODEL], options);
  await t.run(['cc', '-O1', '-DSAFETY', '-DMEMLIM=2048', '-o', 'pan', 'pan.c'], options);
  const pan = t.start(['./pan', '-m1000000', '-n'], options);
  await pan.exited;
  assert.doesNotMatch(pan.stdout, /depth too small|out of memory|MEMLIM/);
  return pan.stdout;
}

for (const assist of ['ASSIST=1', 'ASSIST=0']) {
  test(`the handoff loses no wake-up and never has two owners [${assist}]`, async (t) => {
    assert.match(await check(t, assist), /errors: 0/);
  });
}

for (const [fault, finding] of [
  ['NO_PROGRESS_LOOK', /invalid end state \(at/],
  ['NO_APPLICATION_LOOK', /invalid end state \(at/],
  ['NO_WAKE_AFTER_STEP', /invalid end state \(at/],
  ['NO_PARK_LOOK', /invalid end state \(at/],
  ['NO_WAKE_WATCHING', /invalid end state \(at/],
  ['NO_SWAP', /assertion violated/],
]) {
  test(`the check fails with ${fault}`, async (t) => {
    assert.match(await check(t, 'ASSIST=1', fault), finding);
  });
}

run();
