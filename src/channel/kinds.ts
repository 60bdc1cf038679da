// The kinds of channel, and the limits that both ends of a connection work out alike.

/** What a channel is for. The end that opens it says so, and the other end hands it to that kind's service. */
export const enum Kind {
  Messages = 0,
  Calls = 1,
  Stream = 2,
  Control = 3,
  Collective = 4,
  Tunnel = 5,
  RankMessages = 6,
  StreamingCall = 7,
  Subscription = 8,
  /** A worker opens it when it takes calls, and then answers each signal from its parent with one. */
  Pulse = 9,
}

export interface Traits {
  /** Each direction's window until its receiver widens it. By default, the receiver's `window` option. */
  readonly firstWindow?: number;
  /** For those who cut their own data up: the largest piece, whatever `maxMessageSize` is. */
  readonly pieceBytes?: number;
  /** A closing end goes on sending after the peer's goodbye, because the peer can still read. */
  readonly outlastsGoodbye?: boolean;
  /** What it carries, if a peer that refuses it is of no use: a group's port is no listener, nor the reverse. */
  readonly essential?: string;
  /** Whoever waits for its messages is told when they are lost, so a later `close` need not say it again. */
  readonly reportsLoss?: boolean;
  /** A reset is its ordinary end, and says that the peer wants nothing more. What is unsent then is no loss. */
  readonly endsByReset?: boolean;
  /** Set if its messages may come as Claims, which its consumer must end: the most bytes that one takes of the window. */
  readonly loanBytes?: number;
}

export const STREAM_WINDOW = 64 * 1024;
export const PIECE_BYTES = 256 * 1024;
/** Holds the table of the largest group. */
export const CONTROL_BYTES = 8 << 20;

export const TRAITS: Readonly<Record<Kind, Traits>> = {
  [Kind.Messages]: { outlastsGoodbye: true, essential: 'messages', loanBytes: Infinity },
  // So that several frames can wait at a busy server. Anywhere else, the window is what bounds unread ones.
  [Kind.Calls]: { reportsLoss: true, loanBytes: 256 * 1024 },
  [Kind.Stream]: { firstWindow: STREAM_WINDOW, pieceBytes: PIECE_BYTES },
  [Kind.Control]: { pieceBytes: CONTROL_BYTES, essential: 'part in a group' },
  [Kind.Collective]: { pieceBytes: 1 << 20, reportsLoss: true },
  [Kind.Tunnel]: { pieceBytes: PIECE_BYTES, reportsLoss: true },
  [Kind.RankMessages]: { outlastsGoodbye: true, reportsLoss: true },
  [Kind.StreamingCall]: { firstWindow: 16 * 1024, reportsLoss: true, endsByReset: true, loanBytes: Infinity },
  [Kind.Subscription]: { firstWindow: 4096, reportsLoss: true, endsByReset: true, loanBytes: Infinity },
  [Kind.Pulse]: {},
};

/** What a message costs beyond its size and its head, so that a window bounds empty ones too. */
export const MESSAGE_OVERHEAD = 128;
/** How many channels of one kind may wait for the other end to accept them. Later ones wait to be opened. */
export const MOST_UNACCEPTED = 1024;
/** How many tags a receiver may be pulling on one channel. */
export const MOST_PULLS = 65_536;
/** How many of one end's segments the other may have mapped. Further loans travel as copies. */
export const MOST_SEGMENTS = 1024;

/**
 * Any number of channels may have credit, so the connection has a window too: it bounds what is on its way to a peer
 * whose JavaScript is not running. It has this many shares, and no message costs more than one, so that a single
 * channel never fills it.
 */
export const SHARES = 4;

export function shareOf(window: number): number {
  return Math.max(window, 1 << 20);
}

/** What a message or a head takes from the connection's window. Both ends must reckon it alike. */
export function connectionCost(size: number, share: number): number {
  return Math.min(size + MESSAGE_OVERHEAD, share);
}
