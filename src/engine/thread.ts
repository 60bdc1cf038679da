import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import type { ProgressData } from '../../workers/progress.js';
import { addonPath } from '../addon/loader.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import { entryPath } from '../base/package.js';

/** Starts a progress thread, which never keeps the process alive once it is running. */
export async function startThread(task: Omit<ProgressData, 'addonPath'>): Promise<Worker> {
  const workerData: ProgressData = { ...task, addonPath: addonPath() };
  try {
    // The application's flags and NODE_OPTIONS (loaders, preloads, --input-type) are not for this thread.
    const worker = new Worker(entryPath('progress.js'), {
      name: 'ringlane progress',
      workerData,
      execArgv: [],
      env: {},
    });
    await once(worker, 'message');
    worker.unref();
    return worker;
  } catch (cause) {
    if (messageOf(cause).startsWith('sched_setaffinity')) {
      const problem = `option cpus names CPU ${workerData.cpu}, which this process cannot use`;
      throw new RinglaneError('ERR_INVALID_OPTION', problem, { cause });
    }
    const why = messageOf(cause).includes('uv_cwd')
      ? 'Node starts none while the working directory is gone or closed; call process.chdir() first'
      : messageOf(cause);
    throw new RinglaneError('ERR_RUNTIME_FAILED', `a progress thread did not start: ${why}`, { cause });
  }
}
