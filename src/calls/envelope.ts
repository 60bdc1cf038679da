// The labels of methods' channels, and the heads of requests and replies.
import { Buffer } from 'node:buffer';
import { isName } from '../base/arguments.js';
import { invalidArgument, RinglaneError, withFrames } from '../base/errors.js';
import { describeThrown, isThrown, partsOf, type Thrown } from '../base/thrown.js';
import { parseFields } from '../protocol/frames.js';

/** Strings that travel with a call, such as a trace id. */
export type Meta = Readonly<Record<string, string>>;

export interface RequestHead {
  /** Milliseconds from its arrival, or null. */
  readonly timeout: number | null;
  readonly meta: Meta;
}

type ReplyCode = (typeof REPLY_CODES)[number];

/** The tag of a streaming call's first message, which is its request, is a sum of these. */
export const enum RequestFlag {
  StreamedInput = 1,
  TakesStream = 2,
  /** A handler may be waiting for the call. */
  Nested = 4,
}

/** The same for a unary call. Its request's tag is its id, plus this. */
export const NESTED = 2 ** 30;

/** The tags of the later messages of a streaming call. */
export const enum Part {
  Item = 0,
  /** The result of a handler that gave no stream. */
  Whole = 1,
}

/** The signals from the callee of a streaming call. */
export const enum CallSignal {
  Started = 0,
  /** The handler has left its loop over the input. */
  Enough = 1,
}

/** The reason with which the callee resets a streaming call that succeeded. Otherwise it gives an error's head. */
export const SUCCEEDED = 'ok';
/** The reason with which the caller resets one whose deadline has passed. */
export const LATE = 'late';

const MOST_META_BYTES = 8192;
const REPLY_CODES = ['ERR_REMOTE', 'ERR_NO_HANDLER', 'ERR_PEER_CLOSED', 'ERR_TIMEOUT', 'ERR_OVERLOADED'] as const;

function isMeta(meta: unknown): meta is Meta {
  return (
    Object.prototype.toString.call(meta) === '[object Object]' &&
    Object.values(meta as object).every((value) => typeof value === 'string')
  );
}

/** Returns a copy, because a call may wait its turn. */
export function checkMeta(meta: unknown, most: number = MOST_META_BYTES): Meta {
  if (!isMeta(meta)) throw invalidArgument('meta', meta, 'a plain object whose values are strings');
  const bytes = Buffer.byteLength(Object.entries(meta).flat().join(''));
  if (bytes > most) {
    throw new RinglaneError('ERR_INVALID_ARGUMENT', `meta has ${bytes} bytes, and may have ${most}`);
  }
  return { ...meta };
}

/** A pool's calls have `ticket`: a streaming call's own, or 0 for unary calls, whose ids are their tickets. */
export function methodLabel(method: string, ticket?: number): string {
  return JSON.stringify(ticket === undefined ? [method] : [method, ticket]);
}

export function parseMethod(label: string): [method: string, ticket?: number] {
  return parseFields(label, ([method, ticket = 0]) => isName(method) && Number.isInteger(ticket));
}

/** A request with neither has an empty head. */
export function requestHead(timeout: number, meta: Meta | undefined): string {
  return timeout === Infinity && !meta ? '' : JSON.stringify([timeout === Infinity ? null : timeout, meta ?? {}]);
}

export function parseRequest(head: string): RequestHead {
  const [timeout, meta] = parseFields<[number | null, Meta]>(
    head || '[null,{}]',
    ([timeout, meta]) => (timeout === null || (typeof timeout === 'number' && timeout < 2 ** 31)) && isMeta(meta),
  );
  return { timeout, meta: Object.freeze(meta) };
}

/** A reply that succeeded has an empty head. Only a worker's parent gets `frames`. */
export function errorHead(code: ReplyCode, thrown: unknown, frames?: string, json?: boolean): string {
  return JSON.stringify([code, describeThrown(thrown, json), ...(frames ? [frames] : [])]);
}

/** Only a handler that has run can have thrown. `started` says that it has, whatever the error. */
export function parseError(head: string, started: boolean = false): RinglaneError {
  const [code, thrown, frames] = parseFields<[ReplyCode, Thrown, string?]>(
    head,
    ([code, thrown, frames = '']) =>
      REPLY_CODES.some((known) => known === code) && isThrown(thrown) && typeof frames === 'string',
  );
  const error = new RinglaneError(code, thrown.message, {
    remoteCode: thrown.code,
    remoteName: thrown.name,
    ...partsOf(thrown),
    mayHaveRun: started || code === 'ERR_REMOTE',
  });
  return withFrames(error, frames);
}
