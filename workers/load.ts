// Loading a user's module in another thread or process.
import { createRequire, Module, register } from 'node:module';
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { parseArgs } from 'node:util';
import { isMainThread } from 'node:worker_threads';
import type { ModuleSource } from '../src/base/modules.js';

type Namespace = Record<string, unknown>;

function resolved(require: NodeJS.Require, path: string): URL | undefined {
  try {
    return pathToFileURL(require.resolve(path));
  } catch {
    return undefined;
  }
}

/**
 * Before Node 22, a loader such as tsx registers its hooks only in the main thread, and no thread inherits them. So each
 * module that `--import` names, and that exports such hooks, is registered here.
 */
async function inheritHooks(): Promise<void> {
  if (isMainThread || Number.parseInt(process.versions.node, 10) >= 22) return;
  const args = [...(process.env.NODE_OPTIONS ?? '').split(' '), ...process.execArgv];
  if (!args.some((flag) => flag.startsWith('--import'))) return;
  const { values } = parseArgs({ args, strict: false, options: { import: { type: 'string', multiple: true } } });
  const require = createRequire(resolve('package.json'));
  for (const name of (values.import ?? []) as string[]) {
    const url = name.startsWith('file:') ? name : resolved(require, name)?.href;
    const hooks = url && (await import(url).catch(() => undefined));
    if (typeof hooks?.load === 'function') register(url as string, { data: {} });
  }
}

/** `import()` looks for a package from the file that it stands in, so this makes up a file in that folder. */
function importFrom(folder: string, name: string): Promise<Namespace> {
  const file = resolve(folder, '[ringlane].cjs');
  const importer = new Module(file) as Module & { _compile(code: string, filename: string): void };
  importer._compile('module.exports = (name) => import(name);', file);
  return importer.exports(name);
}

/** Like piscina, this takes what either `import` or `require` can, such as a folder, or a file that needs a hook. */
async function namespaceOf({ url, path, from }: ModuleSource): Promise<Namespace> {
  await inheritHooks();
  if (from) return importFrom(from, url);
  const require = createRequire(process.execPath);
  const found = resolved(require, path);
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

/** See LoadFunction. */
export async function loadFunction<F>(source: ModuleSource, name: string): Promise<F | undefined> {
  const namespace = await namespaceOf(source);
  // CommonJS has its exports under `default`. They have a `default` of their own if a compiler wrote them.
  for (const exports of [namespace, namespace.default as Namespace | undefined]) {
    const exported = await exports?.[name];
    if (typeof exported === 'function') return exported as F;
  }
  return undefined;
}
