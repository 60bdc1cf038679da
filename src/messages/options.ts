/** Options of `peer.send`. */
export interface SendOptions {
  /** An integer from 0 (the default) to 2^32 - 1. */
  tag?: number;
  /** An aborted send is sent whole or not at all. */
  signal?: AbortSignal;
}

/** Options of `peer.recv`. */
export interface RecvOptions {
  /** Without it, any tag matches. */
  tag?: number;
  /** Where to put the message. If it is too small, the receive fails and the message stays. */
  into?: ArrayBufferView;
  /** Gives a `BorrowedMessage`, which must be released. A loan then comes without a copy. */
  borrow?: boolean;
  /** An aborted receive loses no message. */
  signal?: AbortSignal;
  /** Milliseconds to wait before `ERR_TIMEOUT`, which loses no message either. None by default. */
  timeout?: number;
}

/** Options of `peer.probe`. */
export type ProbeOptions = Pick<RecvOptions, 'tag' | 'signal' | 'timeout'>;

/** What `peer.probe` tells of a message. */
export interface MessageInfo {
  tag: number;
  size: number;
}

/** Options of `peer.onMessage`. */
export interface HandlerOptions {
  /** Without it, the handler gets all that nothing else takes. */
  tag?: number;
  /** The handler's `data` is valid only until it returns, or its promise settles. It is not copied over shared memory. */
  borrow?: boolean;
}

/** The options of a blocking call: `timeout`, in milliseconds, takes the place of `signal`. */
export type Blocking<T> = Omit<T, 'signal'> & { timeout?: number };
