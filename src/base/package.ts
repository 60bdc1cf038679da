import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';

/** Found by the package's own name, so that it is the same from the bundle and from the modules that it is made of. */
export function packageRoot(): string {
  return dirname(createRequire(import.meta.url).resolve('ringlane/package.json'));
}

/** A bundle that runs in a thread or a process of its own. rollup.config.js lists them. */
export function entryPath(name: 'cli' | 'leader' | 'progress' | 'handler'): string {
  return join(packageRoot(), 'dist', 'lib', `${name}.js`);
}
