// What the `node:diagnostics_channel` channels publish.
import type { RinglaneError } from './base/errors.js';
import type { Meta } from './calls/envelope.js';
import type { CallContext } from './handling.js';
import type { Peer } from './peer.js';

/** The event of `ringlane:peer:open`. */
export interface PeerOpenEvent {
  peer: Peer;
}

/** The event of `ringlane:peer:close`. */
export interface PeerCloseEvent extends PeerOpenEvent {
  /** Undefined after a clean close. */
  error: RinglaneError | undefined;
}

/**
 * The event of `ringlane:call:start` and of `ringlane:call:end`: the same object for both. Each attempt of a client's
 * call is reported, and a streaming call ends with its stream.
 */
export interface CallEvent {
  peer: Peer;
  method: string;
  meta: Meta;
  /** What the call rejected with, once it has. */
  error: unknown;
}

/** The event of `ringlane:handler:start`. */
export interface HandlerStartEvent {
  method: string;
  context: CallContext;
}

/** The event of `ringlane:handler:end`, with the same `context` as at the start. */
export interface HandlerEndEvent extends HandlerStartEvent {
  /** What the handler threw, if it did. */
  error: unknown;
}
