import { inspect } from 'node:util';

/** The values of {@link RinglaneError.code}. */
export type ErrorCode =
  | 'ERR_INVALID_OPTION'
  | 'ERR_INVALID_ARGUMENT'
  | 'ERR_LISTEN'
  | 'ERR_CONNECT'
  | 'ERR_AUTH'
  | 'ERR_PROTOCOL'
  | 'ERR_UCX_UNAVAILABLE'
  | 'ERR_MESSAGE_TOO_LARGE'
  | 'ERR_TIMEOUT'
  | 'ERR_CLOSED'
  | 'ERR_PEER_CLOSED'
  | 'ERR_PEER_LOST'
  | 'ERR_RUNTIME_FAILED'
  | 'ERR_NO_HANDLER'
  | 'ERR_REMOTE'
  | 'ERR_COLLECTIVE_MISMATCH'
  | 'ERR_ABORTED'
  | 'ERR_INVALID_KEY'
  | 'ERR_REGION_CLOSED'
  | 'ERR_OUT_OF_BOUNDS'
  | 'ERR_READ_ONLY';

interface Details {
  cause?: unknown;
  ranks?: number[];
  remoteCode?: string | number;
}

/** Every error that ringlane raises. Aborts reject with the signal's reason instead. */
export class RinglaneError extends Error {
  /** What went wrong, for programs. The message says it for people. */
  readonly code: ErrorCode;
  /** In a group: the ranks that are lost, missing or at fault. */
  declare readonly ranks?: number[];
  /** With `ERR_REMOTE`: the `code` of what the handler threw. */
  declare readonly remoteCode?: string | number;

  constructor(code: ErrorCode, message: string, details: Details = {}) {
    super(message, details.cause === undefined ? undefined : { cause: details.cause });
    this.code = code;
    if (details.ranks !== undefined) this.ranks = details.ranks;
    if (details.remoteCode !== undefined) this.remoteCode = details.remoteCode;
  }
}
RinglaneError.prototype.name = 'RinglaneError';

/** A value as an error message shows it. */
export function show(value: unknown): string {
  return inspect(value, { depth: 1, maxArrayLength: 8, maxStringLength: 80, breakLength: Infinity });
}

export function messageOf(error: unknown): string {
  if (typeof error === 'string') return error;
  const message = (error as Error | undefined)?.message;
  return typeof message === 'string' ? message : show(error);
}

export function invalidArgument(name: string, value: unknown, allowed: string): RinglaneError {
  return new RinglaneError('ERR_INVALID_ARGUMENT', `${name} must be ${allowed}, but is ${show(value)}`);
}
