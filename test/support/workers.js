import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { assert } from './kit.js';
import { ROOT } from './processes.js';
import { test } from './suite.js';

export const WORKER = new URL('worker.js', import.meta.url);

/** The warnings about workers that have ended. */
export const warnings = [];
process.removeAllListeners('warning');
process.on('warning', (warning) =>
  warning.code === 'RINGLANE_WORKER' ? warnings.push(warning.message) : console.error(warning),
);

/** `body` also gets the `as` option. */
export function testEachKind(name, body) {
  for (const as of ['threads', 'processes']) test(`${name} [${as}]`, (t) => body(t, as));
}

/** Resolves once they are ready. */
export async function spawn(t, { module = WORKER, runtime: options, ...rest }) {
  const runtime = await t.runtime(options);
  const workers = runtime.spawn(module, { count: 1, ...rest });
  await workers.ready();
  assert.deepEqual(new Set(workers.peers.map(({ transport }) => transport)), new Set(['shm']));
  return { runtime, workers };
}

/** A folder with these files, in which ringlane is installed. */
export function project(t, files) {
  const folder = t.directory();
  mkdirSync(join(folder, 'node_modules'));
  symlinkSync(ROOT, join(folder, 'node_modules/ringlane'));
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(join(folder, name, '..'), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
  return folder;
}

export async function who(workers, method = 'who', data = '') {
  return JSON.parse(await workers.call(method, data));
}

/** After this, short calls are sent ahead. */
export function warmUp(workers) {
  return Promise.all(Array.from({ length: 3000 }, () => workers.call('echo')));
}

/** A zombie has ended. */
export function isRunning(pid) {
  try {
    return !/^State:\s+Z/m.test(readFileSync(`/proc/${pid}/status`, 'utf8'));
  } catch {
    return false;
  }
}
