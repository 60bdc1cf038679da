// Files and pipes that have no path, which another process of this user opens through /proc.
import { closeSync, constants, fstatSync, openSync } from 'node:fs';

/** Node does not name it. */
const O_PATH = 0o10000000;

export type FileName = [pid: number, fd: number, inode: number];

export function nameOf(fd: number): FileName {
  return [process.pid, fd, fstatSync(fd).ino];
}

/** Opens the pipe that `name` stands for. For reading too, so that ringing a dead peer raises no SIGPIPE. */
export function openBell(name: unknown): number {
  const [pid, fd, inode] = (Array.isArray(name) ? name : []).map(Number);
  // The peer may have closed it, and the number may now be some other file. O_PATH holds that without opening it.
  const file = openSync(`/proc/${pid}/fd/${fd}`, O_PATH);
  try {
    const status = fstatSync(file);
    if (!status.isFIFO() || status.ino !== inode) throw new Error("the peer's bell has gone");
    return openSync(`/proc/self/fd/${file}`, constants.O_RDWR | constants.O_NONBLOCK);
  } finally {
    closeSync(file);
  }
}
