// Each kind of module is given to piscina and to a pool, which must find the same function in it.
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { Piscina } from 'piscina';
import { assert, createRuntime, rejects } from '../support/kit.js';
import { ROOT } from '../support/processes.js';
import { run, test } from '../support/suite.js';

const OK = "() => 'ok'";
const COMPILED = "Object.defineProperty(exports, '__esModule', { value: true });";
const PISCINA = `require(${JSON.stringify(`${ROOT}node_modules/piscina`)})`;
const HOOK = `require.extensions['.model'] = (module, path) => {
  module.exports = () => require('node:fs').readFileSync(path, 'utf8');
};`;

/** A file, its text, and the options that differ. */
const MODULES = [
  ['plain.cjs', `module.exports = ${OK};`],
  ['compiled.cjs', `${COMPILED} exports.default = ${OK};`],
  ['getter.cjs', `${COMPILED} Object.defineProperty(exports, 'default', { enumerable: true, get: () => ${OK} });`],
  ['both.cjs', `module.exports = Object.assign(${OK}, { __esModule: true, default: () => 'wrong' });`],
  ['promised.cjs', `module.exports = Promise.resolve(${OK});`],
  ['compiled-promise.cjs', `${COMPILED} exports.default = Promise.resolve(${OK});`],
  ['computed.cjs', `exports['r' + 'un'] = Promise.resolve(${OK});`, { name: 'run' }],
  ['attached.cjs', `module.exports = Object.assign(() => 'wrong', { run: ${OK} });`, { name: 'run' }],
  ['promised.mjs', `export const run = Promise.resolve(${OK});`, { name: 'run' }],
  ['awaiting.mjs', `export default await Promise.resolve(${OK});`],
  ['saved.cjs', `\ufeffmodule.exports =\r\n${OK};\r\n`],
  ['bare.js', `module.exports = ${OK};`, { module: 'bare' }],
  ['folder/index.js', `module.exports = ${OK};`, { module: 'folder' }],
  ['hooked.model', 'ok', { execArgv: ['--require', 'hook.cjs'] }],
  ['given.cjs', `const { word } = ${PISCINA}.workerData; module.exports = () => word;`, { workerData: { word: 'ok' } }],
  ['either.cjs', `if (${PISCINA}.isWorkerThread) module.exports = ${OK};`],
  ['moving.cjs', `module.exports = () => ${PISCINA}.move(new TextEncoder().encode('ok'));`],
];

function write(path, text) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text);
  return path;
}

test('whatever piscina loads, a pool does', async (t) => {
  const { runtime, peer } = await t.local();
  const folder = t.directory();
  const hook = write(`${folder}/hook.cjs`, HOOK);
  for (const [file, text, { module = file, ...options } = {}] of MODULES) {
    write(`${folder}/${file}`, text);
    options.execArgv &&= options.execArgv.with(-1, hook);
    const piscina = new Piscina({ ...options, filename: `${folder}/${module}`, maxThreads: 1 });
    t.cleanup(() => piscina.destroy());
    runtime.handle(file, { ...options, module: `${folder}/${module}`, threads: 1 });
    const answers = await Promise.all([piscina.run(), peer.call(file)]);
    assert.deepEqual([file, ...answers.map((answer) => String(Buffer.from(answer)))], [file, 'ok', 'ok']);
  }
});

test("a package's name is taken from the working directory, and a file of that name comes first", async (t) => {
  const cwd = t.directory();
  for (const path of ['node_modules/model/index.js', 'node_modules/near.js/index.js', 'near.js'])
    write(`${cwd}/${path}`, `module.exports = () => '${path}';`);
  const script = async () => {
    const runtime = await createRuntime();
    const peer = await runtime.connect((await runtime.listen()).address);
    for (const module of ['model', 'near.js']) runtime.handle(module, { module, threads: 1 });
    return [String(await peer.call('model')), String(await peer.call('near.js'))];
  };
  assert.deepEqual(await t.child(script, { cwd }).result, ['node_modules/model/index.js', 'near.js']);
});

test('a module that fails is reported with its own error, whichever kind it is', async (t) => {
  const { runtime, peer } = await t.local();
  const folder = t.directory();
  const execArgv = [
    '--require',
    write(`${folder}/hook.cjs`, "require.extensions['.model'] = require.extensions['.js'];"),
  ];
  for (const file of ['bad.cjs', 'bad.mjs', 'bad.model']) {
    const module = write(`${folder}/${file}`, "throw Object.assign(new Error('no weights'), { code: 'E_WEIGHTS' });");
    runtime.handle(file, { module, threads: 1, execArgv });
    const { remoteCode } = await rejects(peer.call(file), 'ERR_REMOTE', /cannot load .*bad\.\w+: no weights$/);
    assert.equal(remoteCode, 'E_WEIGHTS');
  }
  runtime.handle('odd', {
    module: write(`${folder}/odd.mts`, 'export default (data: Buffer) => absent(;'),
    threads: 1,
  });
  assert.notEqual((await rejects(peer.call('odd'), 'ERR_REMOTE')).remoteCode, 'ERR_INTERNAL_ASSERTION');
});

run();
