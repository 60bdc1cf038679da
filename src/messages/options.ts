/** Options of `peer.send`. */
export interface SendOptions {
  /** An integer from 0 (the default) to 2^32 - 1. */
  tag?: number;
  /** An aborted send is sent whole or not at all. */
  signal?: AbortSignal;
}

/** Options of `peer.recv`. */
export interface RecvOptions {
  /**
   * Without it, any tag matches. With it, the message comes even from behind a window full of other tags, at one round
   * trip for each message, and other receives still see the order of the sends. That holds for `onMessage` and for
   * groups too, and for up to 65 536 different tags at once from one sender. It does not help if the sender awaits an
   * earlier `send`, or loops on `trySend`, since the message has then not been sent.
   */
  tag?: number;
  /**
   * Where to put the message. The result's `data` then covers the bytes written. If it is too small, the receive fails
   * and the message stays. It is written until the receive settles, and never after. So while an RDMA device is writing
   * to it, an abort or a timeout rejects only once that stops.
   */
  into?: ArrayBufferView;
  /** Gives a `BorrowedMessage`, which must be released. A loan then comes without a copy. Not with `into`. */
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
  /**
   * The handler's `data` is valid only until it returns, or its promise settles. It is not copied over shared memory.
   *
   * After that it is empty or unchanged, because one detach serves a whole batch of small messages. It never shows
   * other bytes, and a `send` or `call` that outlasts it has its own copy. But work that is already in Node's thread
   * pool, such as an `fs.write` that nobody awaited, still has the address, and may see the memory's next use. The
   * same holds for what `trySendInPlace` gives, and for a loan, which is always empty once it is sent or released.
   */
  borrow?: boolean;
}

/** The options of a blocking call: `timeout`, in milliseconds, takes the place of `signal`. */
export type Blocking<T> = Omit<T, 'signal'> & { timeout?: number };
