// What the two ends of a link allow each other, by their options.
import type { Settings } from '../base/options.js';
import { CONTROL_BYTES, SHARES, shareOf } from '../channel/kinds.js';
import { blocksFor } from '../protocol/peer-layout.js';

/** Beyond the windows: control frames, and the engine's own bookkeeping. */
const SLACK_BYTES = 16 << 20;

/** Far more than an honest peer can have in the engine while this thread is busy. */
export function inboundLimitOf({ window, maxMessageSize }: Settings): number {
  return 1.25 * (SHARES + 1) * (shareOf(window) + Math.max(maxMessageSize, CONTROL_BYTES)) + SLACK_BYTES;
}

export function outboundLimitOf(remoteWindow: number): number {
  return 1.25 * SHARES * shareOf(remoteWindow) + SLACK_BYTES;
}

/** A ring holds its reader's connection window, and the largest message, for which any credit is enough. */
export function ringBlocksOf(window: number, maxMessageSize: number): number {
  return blocksFor(SHARES * shareOf(window), maxMessageSize);
}
