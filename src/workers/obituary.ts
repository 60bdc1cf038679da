import { messageOf, RinglaneError, withFrames } from '../base/errors.js';
import { errorOf } from '../base/thrown.js';
import type { LastWords } from './dossier.js';
import type { Exit } from './launch.js';
import type { SpawnSettings } from './options.js';

function causeOf(words: LastWords | undefined, exit: Exit | undefined): unknown {
  if (!words?.thrown) return exit?.error;
  const { thrown, stack } = words;
  return Object.defineProperty(errorOf(thrown), 'stack', { value: stack ?? thrown.message });
}

function mannerOf(isNode: boolean, { signal, exitCode }: Exit = {}): string {
  if (isNode && (signal === 'SIGABRT' || signal === 'SIGTRAP'))
    return `was killed by ${signal}, as Node is when it runs out of memory`;
  if (signal) return `was killed by ${signal}`;
  return typeof exitCode === 'number'
    ? `exited with code ${exitCode}`
    : 'ended without a word: it was killed, or ran out of memory';
}

/** The error for a worker that has ended by itself. It has a `name` if it had loaded. */
export function obituaryOf(
  name: string | undefined,
  { source: { path }, kind }: SpawnSettings,
  words: LastWords | undefined,
  exit: Exit | undefined,
): RinglaneError {
  const cause = causeOf(words, exit);
  const manner = mannerOf(kind !== 'python', words ?? exit);
  const error = name
    ? new RinglaneError('ERR_PEER_LOST', `${name} ${cause === undefined ? manner : `died: ${messageOf(cause)}`}`, {
        cause,
      })
    : new RinglaneError(
        'ERR_NO_HANDLER',
        `cannot load ${path}: ${cause === undefined ? `its worker ${manner}` : messageOf(cause)}`,
        { cause },
      );
  return withFrames(error, words?.frames);
}
