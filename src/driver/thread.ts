import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import type { ProgressData } from '../../workers/progress.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import { entryPath } from '../base/package.js';

/** Starts a progress thread, which never keeps the process alive once it is running. */
export async function startThread(workerData: ProgressData): Promise<Worker> {
  try {
    // The application's flags and NODE_OPTIONS (loaders, preloads, --input-type) are not for this thread.
    const worker = new Worker(entryPath('progress'), {
      name: 'ringlane progress',
      workerData,
      execArgv: [],
      env: { RINGLANE_PREBUILD: process.env.RINGLANE_PREBUILD ?? '' },
    });
    await once(worker, 'message');
    worker.unref();
    return worker;
  } catch (cause) {
    if (messageOf(cause).startsWith('sched_setaffinity')) {
      const problem = `option cpus names CPU ${workerData.cpu}, which this process cannot use`;
      throw new RinglaneError('ERR_INVALID_OPTION', problem, { cause });
    }
    throw new RinglaneError('ERR_RUNTIME_FAILED', `a progress thread did not start: ${messageOf(cause)}`, { cause });
  }
}
