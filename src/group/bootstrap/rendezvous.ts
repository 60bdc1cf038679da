// The file through which ranks that share a directory find rank 0.
import { randomUUID } from 'node:crypto';
import { mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { open, readdir } from 'node:fs/promises';
import { dirname } from 'node:path';
import { messageOf, RinglaneError } from '../../base/errors.js';
import { digest } from '../../base/place.js';
import { type InetAddress, parseInetAddress } from '../../net/address.js';

/** A job's name as part of a file's. Names that differ stay different. */
export function fileNameOf(job: string): string {
  const plain = job.replace(/[^\w.-]/g, '_').slice(0, 150);
  return plain === job ? job : `${plain}-${digest(job)}`;
}

/** Replaces any stale file in one step. Returns the function that removes it. */
export function publish(file: string, [address, ...others]: string[], secret: string, name: string): () => void {
  const draft = `${file}.${randomUUID()}`;
  try {
    mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
    writeFileSync(draft, JSON.stringify({ address, others, secret, name }), { mode: 0o600, flag: 'wx' });
    renameSync(draft, file);
  } catch (cause) {
    throw new RinglaneError(
      'ERR_LISTEN',
      `rank 0 cannot write ${file} (${messageOf(cause)}); set RINGLANE_RENDEZVOUS_DIR or RINGLANE_ROOT`,
      { cause },
    );
  }
  return (): void => rmSync(file, { force: true });
}

/** Throws if the file is missing, malformed, or could have been written by another user. */
export async function look(file: string): Promise<{ addresses: InetAddress[]; secret: string; name: string }> {
  // NFS remembers for up to a minute that a name was missing, but looks at the server again when a directory is opened.
  await readdir(dirname(file)).catch(() => {});
  const handle = await open(file);
  try {
    const { uid, mode } = await handle.stat();
    if (uid !== process.geteuid?.() || mode & 0o022) throw new Error(`${file} is not private to this user`);
    const content = await handle.readFile('utf8');
    try {
      const { address, others = [], secret, name = '' } = JSON.parse(content);
      return {
        addresses: [address, ...others].map((each) => parseInetAddress(each)),
        secret: String(secret),
        name: String(name),
      };
    } catch {
      // The parser's own message would quote the file, and so the secret.
      throw new Error(`${file} is malformed`);
    }
  } finally {
    await handle.close();
  }
}
