// Finding a user's module, for another thread or process to load.
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { resolve } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { invalidArgument, unlessItThrows } from './errors.js';

export interface ModuleSource {
  readonly url: string;
  /** The same as a path, or else the URL again. */
  readonly path: string;
  /** Set if `url` is the name of a package that only `import` can find: the folder to import it from. */
  readonly from?: string;
}

/** Resolves to undefined if the module exports no function of that name. */
export type LoadFunction = <F>(source: ModuleSource, name: string) => Promise<F | undefined>;

function sourceAt(url: string): ModuleSource {
  return { url, path: unlessItThrows(() => fileURLToPath(url)) ?? url };
}

/** A name that is no file's may be a package's. */
function sourceNamed(name: string): ModuleSource {
  try {
    return sourceAt(pathToFileURL(existsSync(name) ? name : createRequire(resolve('package.json')).resolve(name)).href);
  } catch (error) {
    const hidden = (error as NodeJS.ErrnoException).code === 'ERR_PACKAGE_PATH_NOT_EXPORTED';
    return hidden ? { url: name, path: name, from: process.cwd() } : sourceAt(pathToFileURL(name).href);
  }
}

export function locateModule(module: string | URL | undefined): ModuleSource {
  // As in Node, a URL is whatever has its shape.
  const location: unknown = typeof module === 'string' ? module : module?.href;
  if (typeof location !== 'string' || location === '') throw invalidArgument('module', module, 'a path or a file: URL');
  return location !== module || location.startsWith('file:') ? sourceAt(location) : sourceNamed(location);
}
