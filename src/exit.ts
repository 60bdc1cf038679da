// What happens when a thread runs out of work with runtimes still open.
import { performance } from 'node:perf_hooks';
import { warn } from './base/diagnostics.js';
import { messageOf, RinglaneError } from './base/errors.js';
import type { Link } from './connection/connection.js';
import type { Network } from './connection/setup/network.js';

/** How long exit waits for all the goodbyes to be acknowledged. The data before them has been already. */
const GOODBYE_MS = 250;

/** For each open runtime, a function that starts to leave its groups, and returns whether there were any. */
const open = new Map<Network, () => boolean>();
let ranOutOfWork = false;

async function drain(link: Link, closeTimeout: number): Promise<void> {
  const late = new RinglaneError('ERR_TIMEOUT', `it took no more data within ${closeTimeout} ms (closeTimeout)`);
  const timer = setTimeout(() => link.destroy(late), closeTimeout);
  try {
    await link.flush();
  } catch (error) {
    // If the peer has said goodbye, only the end of the link tells what it got.
    await link.close().catch(() => {});
    if (!link.failure && link.flushes.unconfirmed === 0) return;
    const why = messageOf(link.failure ?? error);
    warn('RINGLANE_DATA_LOST', `data sent to ${link.info.remoteAddress} may have been lost at exit: ${why}`);
  } finally {
    clearTimeout(timer);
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
    for (const link of network.links) {
      if (!link.flushes.dirty) continue;
      ranOutOfWork = false;
      void drain(link, network.settings.closeTimeout);
    }
  }
  // Node calls this again only if the event loop turns again, and the work above may finish without it.
  if (!ranOutOfWork) setImmediate(() => {});
}

/** Tells peers that this was an end and not a death. After process.exit() or a crash, they find the peer lost. */
function atExit(): void {
  if (!ranOutOfWork) return;
  const links = [...open.keys()].flatMap((network) => [...network.links]);
  const deadline = performance.now() + GOODBYE_MS;
  for (const link of links) link.leave();
  for (const link of links) link.awaitGoodbye(deadline - performance.now());
}

export function watchExit(network: Network, leaveGroups: () => boolean): void {
  if (open.size === 0) process.on('beforeExit', beforeExit).on('exit', atExit);
  open.set(network, leaveGroups);
}

export function unwatchExit(network: Network): void {
  open.delete(network);
  if (open.size === 0) process.off('beforeExit', beforeExit).off('exit', atExit);
}
