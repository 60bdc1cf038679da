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
}

/** Resolves to undefined if the module exports no function of that name. */
export type LoadFunction = <F>(source: ModuleSource, name: string) => Promise<F | undefined>;

/** A name that is no file's may be a package's. */
function urlOf(name: string): string {
  try {
    return pathToFileURL(existsSync(name) ? name : createRequire(resolve('package.json')).resolve(name)).href;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ERR_PACKAGE_PATH_NOT_EXPORTED') return pathToFileURL(name).href;
    throw invalidArgument(
      'module',
      name,
      `a URL, as from import.meta.resolve('${name}'), since require cannot find it`,
    );
  }
}

export function locateModule(module: string | URL | undefined): ModuleSource {
  // As in Node, a URL is whatever has its shape.
  const location: unknown = typeof module === 'string' ? module : module?.href;
  if (typeof location !== 'string' || location === '') throw invalidArgument('module', module, 'a path or a file: URL');
  const url = location !== module || location.startsWith('file:') ? location : urlOf(location);
  return { url, path: unlessItThrows(() => fileURLToPath(url)) ?? url };
}
