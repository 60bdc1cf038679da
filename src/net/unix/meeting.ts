// How processes that can already talk, and share a network namespace, come to hold Unix sockets to each other. Anyone can
// see the name and connect, so a guest shows a token that it was told.
import { Buffer } from 'node:buffer';
import { randomBytes } from 'node:crypto';
import { addon, type Handle } from '../../addon/addon.js';
import { unlessItThrows } from '../../base/errors.js';

export interface Invitation {
  readonly name: string;
  readonly token: string;
}

/** As many as can wait at once. Strangers that keep coming cannot keep this thread. */
const MOST_GUESTS = 4097;

/** The prefix keeps an invitation from leading to any other program's socket. */
function abstractName(name: unknown): string {
  return `\0ringlane-${name}`;
}

export class Meeting {
  readonly invitation: Invitation = { name: randomBytes(16).toString('hex'), token: randomBytes(16).toString('hex') };
  private readonly listener = addon().listenUnix(abstractName(this.invitation.name)).handle;

  /** Those who have come. The caller owns their sockets. */
  *guests(): Generator<Handle> {
    for (let left = MOST_GUESTS; left > 0; left--) {
      const guest = addon().accept(this.listener)?.handle;
      if (!guest) return;
      if (String(unlessItThrows(() => addon().receive(guest))) === this.invitation.token) yield guest;
      else addon().release(guest);
    }
  }

  close(): void {
    addon().release(this.listener);
  }
}

/** Once it returns, this process is among the meeting's guests. */
export function attend({ name, token }: Partial<Invitation>): Handle {
  const { handle } = addon().connectUnix(abstractName(name));
  unlessItThrows(() => addon().transmit(handle, Buffer.from(String(token))));
  addon().expectDescriptors(handle);
  return handle;
}
