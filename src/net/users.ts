// Who is at the other end of a socket on this host, by the kernel's word.
import { Buffer } from 'node:buffer';
import { readFileSync } from 'node:fs';
import { SocketAddress } from 'node:net';
import { addon, type Handle } from '../addon/addon.js';
import { messageOf, RinglaneError, unlessItThrows } from '../base/errors.js';
import { type Address, formatAddress, isLoopback, unmapped } from './address.js';
import type { Ends, HandshakeSocket } from './handshake-socket.js';

export interface Neighbour {
  readonly uid?: number;
  readonly pid?: number;
}

/** What a user looks like whom this process's user namespace does not map. */
const OVERFLOW_UID = 65534;
const ESTABLISHED = '01';

/** Whether the socket stays within this host, unless a forward takes it on. */
export function isLocal({ local, remote }: Ends): boolean {
  return 'path' in local || 'path' in remote || local.host === remote.host || isLoopback(remote.host);
}

/** As /proc/net/tcp writes one: in hexadecimal, with the address in the host's order, word by word. */
function addressIn(text: string): Address {
  const [ip, port] = text.split(':');
  const bytes = Buffer.from(ip, 'hex').swap32();
  const groups = bytes.toString('hex').replace(/....(?!$)/g, '$&:');
  const host = bytes.length === 4 ? bytes.join('.') : new SocketAddress({ address: groups, family: 'ipv6' }).address;
  return { host: unmapped(host), port: Number.parseInt(port, 16) };
}

/** For a process that may not use netlink sockets. */
function listedOwner({ local, remote }: Ends): number | undefined {
  if ('path' in remote) return undefined;
  const port = `:${remote.port.toString(16).toUpperCase().padStart(4, '0')}`;
  const lines = ['tcp', 'tcp6'].flatMap(
    (table) => unlessItThrows(() => readFileSync(`/proc/net/${table}`, 'utf8').split('\n')) ?? [],
  );
  const wanted = [remote, local].map(formatAddress).join();
  for (const line of lines.filter((each) => each.includes(port))) {
    const [, from, to, state, , , , uid] = line.trim().split(/ +/);
    if (state === ESTABLISHED && [from, to].map((end) => formatAddress(addressIn(end))).join() === wanted)
      return Number(uid);
  }
  return undefined;
}

function credentialsOf(socket: Handle): Required<Neighbour> {
  try {
    return addon().credentialsOf(socket);
  } catch (cause) {
    const problem = `the process has no file descriptors to spare; raise ulimit -n (${messageOf(cause)})`;
    throw new RinglaneError('ERR_CONNECT', problem, { cause });
  }
}

/** Over TCP, the kernel names no process. */
export function neighbourAt({ socket, ends }: HandshakeSocket): Neighbour {
  if (!isLocal(ends)) return {};
  const { uid, pid } = credentialsOf(socket);
  const user = uid >= 0 ? uid : listedOwner(ends);
  return { ...(user !== undefined && { uid: user }), ...(pid > 0 && { pid }) };
}

export function isOwnUser({ uid }: Neighbour): boolean {
  if (uid !== process.geteuid?.()) return false;
  return (
    uid !== OVERFLOW_UID ||
    /^\s*0 +0 +4294967295\s*$/.test(unlessItThrows(() => readFileSync('/proc/self/uid_map', 'utf8')) ?? '')
  );
}

/** For a listener that has no other way to tell whom to let in. */
export function checkUser(neighbour: Neighbour, allowUsers: readonly number[]): void {
  const { uid } = neighbour;
  if (uid === 0 || isOwnUser(neighbour) || allowUsers.includes(uid ?? -1)) return;
  throw new RinglaneError('ERR_AUTH', refusalOf(uid));
}

function refusalOf(uid: number | undefined): string {
  const secret = 'give both ends a secret';
  const allow = 'add that to its allowUsers (RINGLANE_ALLOW_USERS)';
  if (uid === undefined)
    return `the kernel does not tell the listener which user is connecting, so allowUsers cannot admit it; ${secret}`;
  const refusal = `the listener does not admit user ${uid}`;
  if (uid !== OVERFLOW_UID) return `${refusal}; ${allow}, or ${secret}`;
  return `${refusal} (nobody, or any that its user namespace does not map); ${secret}, or to admit all of those, ${allow}`;
}
