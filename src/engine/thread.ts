import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { Worker } from 'node:worker_threads';
import type { ProgressData } from '../../workers/progress.js';
import { addonPath } from '../addon/loader.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import { entryPath } from '../base/package.js';

type ProgressTask = Omit<ProgressData, 'addonPath'>;

/** How many of this thread's have yet to start, as far as its event loop has heard. */
let starting = 0;

export function startError(cause: unknown, cpu: number | undefined): RinglaneError {
  if (messageOf(cause).startsWith('sched_setaffinity')) {
    const problem = `option cpus names CPU ${cpu}, which this process cannot use`;
    return new RinglaneError('ERR_INVALID_OPTION', problem, { cause });
  }
  const why = messageOf(cause).includes('uv_cwd')
    ? 'Node starts none while the working directory is gone or closed; call process.chdir() first'
    : messageOf(cause);
  return new RinglaneError('ERR_RUNTIME_FAILED', `a progress thread did not start: ${why}`, { cause });
}

function onStarted(): void {
  starting--;
}

/**
 * Starts a progress thread, which never keeps the process alive. It needs nothing more from this thread, and opens no file,
 * so the application may block or change its user at once. Unless it `waits`, `onEnd` may hear that it never started.
 */
export async function startThread(task: ProgressTask, waits: boolean, onEnd: (error?: Error) => void): Promise<void> {
  const workerData: ProgressData = { ...task, addonPath: addonPath() };
  try {
    // The thread would throw the same, but later.
    process.cwd();
    // The application's flags and NODE_OPTIONS (loaders, preloads, --input-type) are not for this thread.
    const worker = new Worker(readFileSync(entryPath('progress.cjs'), 'utf8'), {
      eval: true,
      name: 'ringlane progress',
      workerData,
      execArgv: [],
      env: {},
    });
    const started = once(worker, 'message');
    // Or a loop that makes runtimes and closes them would pile up threads and descriptors.
    const queues = starting++ > 0;
    void Promise.race([started, once(worker, 'exit')]).then(onStarted, onStarted);
    if (waits || queues) await started;
    worker.on('error', onEnd).on('exit', () => onEnd());
    worker.unref();
  } catch (cause) {
    throw startError(cause, task.cpu);
  }
}
