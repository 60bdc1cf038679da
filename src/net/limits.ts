// What the two ends of a link allow each other, by their options.
import type { Settings } from '../base/options.js';
import { CONTROL_BYTES, SHARES, shareOf } from '../channel/kinds.js';
import type { LinkSettings } from '../link/link.js';
import { blocksFor } from '../protocol/peer-layout.js';

/** Beyond the windows: control frames, and the engine's own bookkeeping. */
const SLACK_BYTES = 16 << 20;

const BEATS_PER_TIMEOUT = 4;

type Beats = Pick<LinkSettings, 'beatMs' | 'timeoutMs' | 'peerTimeoutMs'>;

/** For a link on one host, of which only the socket's end tells that the peer has gone. */
export const NO_BEATS: Beats = { beatMs: 0, timeoutMs: 0, peerTimeoutMs: 0 };

/** Beats also tell the peer that this end still hears it, which it must know well within this end's timeout. */
export function beatsFor(timeoutMs: number, peerTimeoutMs: number): Beats {
  return { beatMs: Math.min(timeoutMs, peerTimeoutMs) / BEATS_PER_TIMEOUT, timeoutMs, peerTimeoutMs };
}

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
