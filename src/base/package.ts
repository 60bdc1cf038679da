import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { RinglaneError } from './errors.js';

interface Package {
  readonly root: string;
  readonly version: string;
}

let found: Package | undefined;

/** By this file's own place. Another copy, found by name, could have an addon of another version. */
function findPackage(): Package | undefined {
  // A bundler that writes CommonJS leaves import.meta empty.
  const [url] = /^file:.*(?=dist\/(lib|src)\/)/.exec(import.meta.url ?? '') ?? [];
  if (!url) return undefined;
  const root = fileURLToPath(url);
  try {
    const { name, version } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
    return name === 'ringlane' ? { root, version } : undefined;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw error;
  }
}

export function ownPackage(): Package {
  found ??= findPackage();
  if (found) return found;
  throw new RinglaneError(
    'ERR_RUNTIME_FAILED',
    "ringlane has been bundled into the application, away from its addon and its threads' files. Mark it as external " +
      '(for esbuild, --external:ringlane), and install it beside the bundle.',
  );
}

/** For what is loaded only once it is needed. */
export function requireFromPackage(name: string): unknown {
  return createRequire(join(ownPackage().root, 'package.json'))(name);
}

/** A bundle that runs in a thread or a process of its own. rollup.config.js lists them. */
export function entryPath(
  name: 'cli.js' | 'leader.js' | 'progress.cjs' | 'handler.cjs' | 'worker.cjs' | 'worker-core.cjs',
): string {
  return join(ownPackage().root, 'dist', 'lib', name);
}
