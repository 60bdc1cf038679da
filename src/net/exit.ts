// What happens when a thread runs out of work with runtimes still open.
import { warn } from '../base/diagnostics.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import type { Connection } from '../channel/connection.js';
import { afterRunning, now, soon } from '../loop/timers.js';
import type { Network } from './network.js';

/** How long exit waits for all the goodbyes to be acknowledged. The data before them has been already. */
const GOODBYE_MS = 250;

/** For each open runtime, a function that starts to leave its groups, and returns whether there were any. */
const open = new Map<Network, () => boolean>();
let ranOutOfWork = false;

/** The connections whose peers live on after this thread. */
function survivorsOf({ connections }: Network): Connection[] {
  return [...connections].filter(({ terms }) => !terms.toWorker);
}

async function drain(connection: Connection, closeTimeout: number): Promise<void> {
  const late = new RinglaneError('ERR_TIMEOUT', `it took no more data within ${closeTimeout} ms (closeTimeout)`);
  const cancelTimer = afterRunning(closeTimeout, () => connection.destroy(late));
  try {
    await connection.flush();
  } catch (error) {
    // If the peer has said goodbye, only the end of the connection tells what it got.
    await connection.close().catch(() => {});
    if (!connection.failure && !connection.acknowledgements.lost) return;
    const why = messageOf(connection.failure ?? error);
    warn('RINGLANE_DATA_LOST', `data sent to ${connection.terms.remoteAddress} may have been lost at exit: ${why}`);
  } finally {
    cancelTimer();
  }
}

/** It flushes rather than closes, because another 'beforeExit' listener may still use the peers. */
function beforeExit(): void {
  ranOutOfWork = true;
  for (const [network, leaveGroups] of open) {
    if (leaveGroups()) {
      ranOutOfWork = false;
      continue;
    }
    for (const connection of survivorsOf(network)) {
      if (!connection.acknowledgements.dirty) continue;
      ranOutOfWork = false;
      void drain(connection, network.settings.closeTimeout);
    }
  }
  // Node calls this again only if the event loop turns again, and the work above may finish without it.
  if (!ranOutOfWork) soon(() => {});
}

/** Tells peers that this was an end and not a death. After process.exit() or a crash, they find the peer lost. */
function atExit(): void {
  if (!ranOutOfWork) return;
  const connections = [...open.keys()].flatMap(survivorsOf);
  const deadline = now() + GOODBYE_MS;
  for (const connection of connections) connection.leave();
  for (const connection of connections) connection.awaitGoodbye(deadline - now());
}

export function watchExit(network: Network, leaveGroups: () => boolean): void {
  if (open.size === 0) process.on('beforeExit', beforeExit).on('exit', atExit);
  open.set(network, leaveGroups);
}

export function unwatchExit(network: Network): void {
  open.delete(network);
  if (open.size === 0) process.off('beforeExit', beforeExit).off('exit', atExit);
}
