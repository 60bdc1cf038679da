import { inspect } from 'node:util';

/**
 * The values of {@link RinglaneError.code}. docs/guarantees.md says what each means. In more detail:
 *
 * - `ERR_TIMEOUT` comes from a call, a receive, a blocking call, a loan, an access to remote memory, a close, a join, a
 *   collective or a wait for readiness.
 * - `ERR_PEER_LOST` also means that the peer left without a goodbye. A death is seen at once, even if a child of that
 *   process survives. A peer that gives up or dies while it connects or closes costs only its own connection.
 * - `ERR_RUNTIME_FAILED` also means that a progress thread did not start, or that moving messages threw.
 * - `ERR_NO_HANDLER` is also a worker's module that did not load, or from `runtime.ready()`, a module handler's.
 * - `ERR_OVERLOADED` counts one caller's running streams and nested calls of one method.
 * - `ERR_OVERFLOW` comes only when no later item can count the missed ones in its `dropped`.
 * - `ERR_COLLECTIVE_MISMATCH` covers different collectives, types, lengths or roots, and a rank that refused an
 *   argument or left.
 */
export type ErrorCode =
  | 'ERR_INVALID_OPTION'
  | 'ERR_INVALID_ARGUMENT'
  | 'ERR_LISTEN'
  | 'ERR_CONNECT'
  | 'ERR_AUTH'
  | 'ERR_PROTOCOL'
  | 'ERR_UCX_UNAVAILABLE'
  | 'ERR_UNSUPPORTED'
  | 'ERR_MESSAGE_TOO_LARGE'
  | 'ERR_TIMEOUT'
  | 'ERR_CLOSED'
  | 'ERR_PEER_CLOSED'
  | 'ERR_PEER_LOST'
  | 'ERR_RUNTIME_FAILED'
  | 'ERR_NO_HANDLER'
  | 'ERR_REMOTE'
  | 'ERR_CODEC'
  | 'ERR_OVERFLOW'
  | 'ERR_OVERLOADED'
  | 'ERR_DEADLOCK'
  | 'ERR_COLLECTIVE_MISMATCH'
  | 'ERR_ABORTED'
  | 'ERR_INVALID_KEY'
  | 'ERR_REGION_CLOSED'
  | 'ERR_OUT_OF_BOUNDS'
  | 'ERR_READ_ONLY';

type Fields = Partial<Pick<RinglaneError, 'cause' | (typeof FIELDS)[number]>>;

const FIELDS = ['ranks', 'remoteCode', 'remoteName', 'details', 'errors', 'dropped', 'mayHaveRun'] as const;
/** How many of an AggregateError's errors its message names, and how deep they may nest. */
const MOST_AGGREGATED = 8;
const MOST_NESTING = 2;
/** As `inspect` prints it. The comma or the brace after a stack's last line is no part of it. */
const STACK_LINE = /\n +(?:at |\.\.\. \d+ lines matching ).*?(?=(?:,| \{)?$)/gm;

/** They must fit in one frame of the wire, beside the rest of the error. */
const MOST_FRAME_CHARACTERS = 2000;
const workerFrames = new WeakMap<Error, string>();

/** The flags of Node's permission model, whose own errors do not name them. */
const PERMISSION_FLAGS: Record<string, string> = {
  ChildProcess: '--allow-child-process',
  FileSystemRead: '--allow-fs-read',
  FileSystemWrite: '--allow-fs-write',
  Net: '--allow-net',
  WorkerThreads: '--allow-worker',
};

/** Every error that ringlane raises. Aborts reject with the signal's reason instead. */
export class RinglaneError extends Error {
  /** What went wrong, for programs. The message says it for people. */
  readonly code: ErrorCode;
  /** In a group: the ranks that are lost, missing or at fault. */
  declare readonly ranks?: number[];
  /** With `ERR_REMOTE`: the `code` of what the handler threw. */
  declare readonly remoteCode?: string | number;
  /** With `ERR_REMOTE`: its `name`. */
  declare readonly remoteName?: string;
  /**
   * With `ERR_REMOTE`: a clone of its `details`. Its `cause` is this error's. The whole error has at most 56 KiB, in
   * which `details` count a third more than their encoded size.
   */
  declare readonly details?: unknown;
  /** With `ERR_REMOTE`: its `errors`, if it was an AggregateError. */
  declare readonly errors?: unknown[];
  /** With `ERR_OVERFLOW` from a publisher that closed: how many items the subscriber missed at the end. */
  declare readonly dropped?: number;
  /** For a call that was made: false if its handler has not run and never will. */
  declare readonly mayHaveRun?: boolean;

  constructor(code: ErrorCode, message: string, fields: Fields = {}) {
    super(message, fields.cause === undefined ? undefined : { cause: fields.cause });
    this.code = code;
    for (const name of FIELDS) if (fields[name] !== undefined) Reflect.set(this, name, fields[name]);
  }
}
RinglaneError.prototype.name = 'RinglaneError';

/** A value as an error message shows it. It never throws, and shows no stack, since the message may go to a peer. */
export function show(value: unknown): string {
  const options = { depth: 1, maxArrayLength: 8, maxStringLength: 80, breakLength: Infinity };
  return unlessItThrows(() => inspect(value, options).replace(STACK_LINE, '')) ?? 'a value that cannot be shown';
}

/** For looking at a thrown value, whose getters and proxy traps may throw in their turn. */
export function unlessItThrows<T>(look: () => T): T | undefined {
  try {
    return look();
  } catch {
    return undefined;
  }
}

/** Text for anything that can be thrown. It never throws. */
export function messageOf(error: unknown): string {
  return nestedMessage(error, 0);
}

function denial({ code, permission, resource }: Record<string, string>): string | undefined {
  if (code !== 'ERR_ACCESS_DENIED' || !Object.hasOwn(PERMISSION_FLAGS, permission)) return undefined;
  return `Node's permission model denies it without ${PERMISSION_FLAGS[permission]}${resource ? ` for ${resource}` : ''}`;
}

function nestedMessage(error: unknown, depth: number): string {
  if (typeof error === 'string') return error;
  const [message, name] = (['message', 'name'] as const).map((key) => unlessItThrows(() => (error as Error)[key]));
  if (typeof message !== 'string') return show(error);
  const own =
    unlessItThrows(() => denial(error as Record<string, string>)) ||
    message ||
    (typeof name === 'string' && name) ||
    'Error';
  if (name !== 'AggregateError' || depth === MOST_NESTING) return own;
  const inner = unlessItThrows(() => {
    const { errors } = error as AggregateError;
    const shown = errors.slice(0, MOST_AGGREGATED).map((each) => nestedMessage(each, depth + 1));
    return shown.join('; ') + (errors.length > shown.length ? `; and ${errors.length - shown.length} more` : '');
  });
  return inner ? `${own}: ${inner}` : own;
}

/** A copy for one call, since a connection's error is shared by all that was pending on it. */
export function callError(error: RinglaneError, mayHaveRun: boolean): RinglaneError {
  const copy = new RinglaneError(error.code, error.message, { ...error, cause: error.cause, mayHaveRun });
  return withFrames(copy, workerFrames.get(error));
}

/** The lines of a stack that name places. */
export function framesOf(thrown: unknown): string | undefined {
  const lines = unlessItThrows(() => (thrown as Error).stack?.match(/\n +at .*/g));
  return lines?.join('').slice(0, MOST_FRAME_CHARACTERS);
}

/** Makes its stack show where in a worker it began, in place of where ringlane heard of that. */
export function withFrames(error: RinglaneError, frames: string | undefined): RinglaneError {
  if (frames === undefined) return error;
  workerFrames.set(error, frames);
  error.stack = `${error}${frames}`;
  return error;
}

export function invalidArgument(name: string, value: unknown, allowed: string): RinglaneError {
  return new RinglaneError('ERR_INVALID_ARGUMENT', `${name} must be ${allowed}, but is ${show(value)}`);
}
