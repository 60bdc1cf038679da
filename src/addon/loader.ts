// Finds the addon and loads it, or says what stands in the way.
import { accessSync, constants, statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { messageOf, RinglaneError } from '../base/errors.js';
import { ownPackage, requireFromPackage } from '../base/package.js';

/** They lack libuv's or OpenSSL's functions, and abort at the first call of one. */
const OTHER_RUNTIMES = { bun: 'Bun', deno: 'Deno', electron: 'Electron', nw: 'NW.js' };

const REBUILD = "Install g++, make and python3, then run 'npm rebuild ringlane --ignore-scripts=false'.";
/** For what a compiler would not help, by the error's code or by the words of the dynamic linker. */
const ADVICE: [RegExp, string][] = [
  [/^ERR_DLOPEN_DISABLED/, 'Start Node without --no-addons, and under the permission model with --allow-addons.'],
  [/^ERR_ACCESS_DENIED/, "Allow the whole of ringlane's folder."],
  [/^EACCES/, "Let this user read ringlane's folder."],
  [/failed to map segment/, 'Its file system may be mounted with noexec; install the application on another.'],
];

/** One that was built here comes first. RINGLANE_PREBUILD names another folder that has either. */
export function addonPath(): string {
  const root = resolve(process.env.RINGLANE_PREBUILD || ownPackage().root);
  const built = join(root, 'build/Release/ringlane.node');
  return statSync(built, { throwIfNoEntry: false })
    ? built
    : join(root, `prebuilds/linux-${process.arch}/ringlane.glibc.node`);
}

function unsupported(): string | undefined {
  const [, runtime] = Object.entries(OTHER_RUNTIMES).find(([key]) => key in process.versions) ?? [];
  if (runtime) return `ringlane runs only on Node.js, and this is ${runtime}. Run this process with node.`;
  if (process.platform === 'linux') return undefined;
  return `ringlane runs only on Linux, and this is ${process.platform}. Use a Linux container, a virtual machine or WSL 2.`;
}

export function loadAddon(): unknown {
  const problem = unsupported();
  if (problem) throw new RinglaneError('ERR_RUNTIME_FAILED', problem);
  try {
    const path = addonPath();
    // `require` would take a file that it may not read for one that is missing.
    accessSync(path, constants.R_OK);
    return requireFromPackage(path);
  } catch (cause) {
    if (cause instanceof RinglaneError) throw cause;
    const [why] = messageOf(cause).split('\n');
    const [, advice] =
      ADVICE.find(([pattern]) => pattern.test(`${(cause as NodeJS.ErrnoException).code} ${why}`)) ?? [];
    const state = advice ? 'may not be loaded' : 'is missing or does not load';
    throw new RinglaneError('ERR_RUNTIME_FAILED', `ringlane's native addon ${state} (${why}). ${advice ?? REBUILD}`, {
      cause,
    });
  }
}
