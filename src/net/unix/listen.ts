// Listening on a Unix socket.
import { once } from 'node:events';
import { type BigIntStats, chmodSync, lstatSync, statSync, unlinkSync } from 'node:fs';
import type { ListenOptions, Server } from 'node:net';
import { dirname } from 'node:path';
import { addon, type Handle } from '../../addon/addon.js';
import { messageOf, unlessItThrows } from '../../base/errors.js';
import { pause } from '../../loop/deadline.js';

/** Anyone who can read the folder can hold its lock, so the wait for it is short. */
const LOCK_ATTEMPTS = 100;
const LOCK_PAUSE_MS = 10;

/** Two that start at once must not both take the file for stale, or the second would remove the first's. */
async function lockFolder(folder: string): Promise<Handle | undefined> {
  for (let left = LOCK_ATTEMPTS; left > 0; left--) {
    const lock = addon().lockFolder(folder);
    if (lock) return lock;
    await pause({ timeout: LOCK_PAUSE_MS });
  }
  return undefined;
}

/** Whether nothing listens on a socket. */
function isStale(path: string): boolean {
  try {
    addon().release(addon().connectUnix(path).handle);
    return false;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ECONNREFUSED';
  }
}

function fileAt(path: string): BigIntStats | undefined {
  return unlessItThrows(() => lstatSync(path, { bigint: true }));
}

function removeIfStale(path: string): void {
  const file = fileAt(path);
  if (file && !file.isSocket()) {
    throw Object.assign(new Error('EADDRINUSE: a file that is no socket has that name'), { code: 'EADDRINUSE' });
  }
  try {
    if (file && isStale(path)) unlinkSync(path);
  } catch (cause) {
    const problem = `user ${file?.uid} left a socket there, which this process may not remove (${messageOf(cause)})`;
    throw new Error(problem, { cause });
  }
}

/** A successor may have taken the name meanwhile. Until the socket closes, no other file can have its inode. */
function removeAtClose(path: string, closing: AbortSignal): void {
  const own = fileAt(path);
  closing.addEventListener('abort', () => {
    const file = fileAt(path);
    if (file?.ino === own?.ino && file?.dev === own?.dev) unlessItThrows(() => unlinkSync(path));
  });
}

/** `closing` must abort before the server is closed. */
export async function listenOnPath(
  server: Server,
  path: string,
  options: ListenOptions,
  closing: AbortSignal,
): Promise<void> {
  const abstract = path.startsWith('\0');
  // Node would report a missing folder as EACCES.
  if (!abstract) statSync(dirname(path));
  const lock = abstract ? undefined : await lockFolder(dirname(path));
  try {
    closing.throwIfAborted();
    if (!abstract) removeIfStale(path);
    // Node binds only what a cluster shares. It would remove a successor's file, and Node 20 pads an abstract name with zeros.
    const own = abstract || options.exclusive;
    const place = own ? { exclusive: true, fd: addon().listenForNode(path) } : { path };
    if (own && !abstract) removeAtClose(path, closing);
    await once(server.listen({ ...options, ...place } as ListenOptions), 'listening', { signal: closing });
    // The handshake decides who gets in.
    if (!abstract) chmodSync(path, 0o666);
  } finally {
    if (lock) addon().release(lock);
  }
}
