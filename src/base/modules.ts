// Finding a user's module, and loading it in another thread or process.
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { resolve } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { invalidArgument, unlessItThrows } from './errors.js';

export interface ModuleSource {
  readonly url: string;
  /** The same as a path, or else the URL again. */
  readonly path: string;
}

type Namespace = Record<string, unknown>;

/** A name that is no file's may be a package's. */
function urlOf(name: string): string {
  const found = unlessItThrows(() => !existsSync(name) && createRequire(resolve('package.json')).resolve(name));
  return pathToFileURL(found || name).href;
}

export function locateModule(module: string | URL | undefined): ModuleSource {
  // As in Node, a URL is whatever has its shape.
  const location: unknown = typeof module === 'string' ? module : module?.href;
  if (typeof location !== 'string' || location === '') throw invalidArgument('module', module, 'a path or a file: URL');
  const url = location !== module || location.startsWith('file:') ? location : urlOf(location);
  return { url, path: unlessItThrows(() => fileURLToPath(url)) ?? url };
}

/** Like piscina, this takes what either `import` or `require` can, such as a folder, or a file that needs a hook. */
async function namespaceOf({ url, path }: ModuleSource): Promise<Namespace> {
  const require = createRequire(process.execPath);
  const found = unlessItThrows(() => pathToFileURL(require.resolve(path)));
  const { search, hash } = new URL(url);
  try {
    return await import(found ? found.href + search + hash : url);
  } catch (importError) {
    try {
      return { default: require(path) };
    } catch (requireError) {
      const [importCode, requireCode] = [importError, requireError].map((error) => (error as { code?: string })?.code);
      // Node 20 fails an assertion when it is asked to require an ES module that it could not import.
      const needsRequire = importCode === 'ERR_UNKNOWN_FILE_EXTENSION' && requireCode !== 'ERR_INTERNAL_ASSERTION';
      throw needsRequire ? requireError : importError;
    }
  }
}

/** Undefined if the module exports no function of that name. */
export async function loadFunction<F>(source: ModuleSource, name: string): Promise<F | undefined> {
  const namespace = await namespaceOf(source);
  // CommonJS has its exports under `default`. They have a `default` of their own if a compiler wrote them.
  for (const exports of [namespace, namespace.default as Namespace | undefined]) {
    const exported = await exports?.[name];
    if (typeof exported === 'function') return exported as F;
  }
  return undefined;
}
