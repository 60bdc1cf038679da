// What the threads and processes of `runtime.spawn` run. It loads the workers' own bundle of ringlane: see rollup.config.js.
//
// Compiling all of ringlane would cost each thread 26 ms and 5 MB. So that bundle has two parts, and the second is
// loaded only when it is first used. The parent gives threads V8's code cache of the first.
import { createRequire, Module } from 'node:module';
import { fileURLToPath } from 'node:url';
import { parentPort, receiveMessageOnPort } from 'node:worker_threads';
import type * as Core from '../src/worker.js';
import { compileForWorker } from '../src/workers/bundle.js';
import { becomeWorker } from '../src/workers/identity.js';
import { loadFunction } from './load.js';

const require = createRequire(import.meta.url);
const [corePath, indexPath] = ['worker-core.cjs', 'index.cjs'].map((name) =>
  fileURLToPath(new URL(name, import.meta.url)),
);

/** Makes `require` give these exports for that file. */
function provide(filename: string, exports: object): Module {
  require.cache[filename] = Object.assign(new Module(filename), { filename, exports, loaded: true });
  return require.cache[filename];
}

becomeWorker();
const core = {} as typeof Core;
const codeCache = parentPort ? receiveMessageOnPort(parentPort)?.message : undefined;
compileForWorker(corePath, codeCache).runInThisContext()(core, require, provide(corePath, core), corePath);
// The user's module must get the classes that its runtime has.
provide(indexPath, core.ringlane);
void core.runWorker(loadFunction);
