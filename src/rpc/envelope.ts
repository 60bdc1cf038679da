// The labels of methods' channels, and the heads of requests and replies.
import { Buffer } from 'node:buffer';
import { invalidArgument, messageOf, RinglaneError } from '../base/errors.js';
import { parseFields } from '../transport/frames.js';

/** Strings that travel with a call, such as a trace id. */
export type Meta = Readonly<Record<string, string>>;

export interface Request {
  /** Milliseconds from its arrival, or null. */
  readonly timeout: number | null;
  readonly meta: Meta;
}

const MOST_METHOD_BYTES = 256;
const MOST_META_BYTES = 8192;
const MOST_ERROR_CHARACTERS = 4096;
const REPLY_CODES = ['ERR_REMOTE', 'ERR_NO_HANDLER', 'ERR_PEER_CLOSED', 'ERR_TIMEOUT'] as const;

export function checkMethod(method: unknown): void {
  if (typeof method !== 'string' || method === '' || Buffer.byteLength(method) > MOST_METHOD_BYTES) {
    throw invalidArgument('method', method, `a string of 1 to ${MOST_METHOD_BYTES} bytes`);
  }
}

function isMeta(meta: unknown): meta is Meta {
  return (
    Object.prototype.toString.call(meta) === '[object Object]' &&
    Object.values(meta as object).every((value) => typeof value === 'string')
  );
}

/** Returns a copy, because a call may wait its turn. */
export function checkMeta(meta: unknown): Meta {
  if (!isMeta(meta)) throw invalidArgument('meta', meta, 'a plain object whose values are strings');
  const bytes = Buffer.byteLength(Object.entries(meta).flat().join(''));
  if (bytes > MOST_META_BYTES) {
    throw new RinglaneError('ERR_INVALID_ARGUMENT', `meta has ${bytes} bytes, and may have ${MOST_META_BYTES}`);
  }
  return { ...meta };
}

export function methodLabel(method: string): string {
  return JSON.stringify([method]);
}

export function parseMethod(label: string): string {
  return parseFields<[string]>(
    label,
    ([method]) => typeof method === 'string' && method.length <= MOST_METHOD_BYTES,
  )[0];
}

/** A request with neither has an empty head. */
export function requestHead(timeout: number, meta: Meta | undefined): string {
  return timeout === Infinity && !meta ? '' : JSON.stringify([timeout === Infinity ? null : timeout, meta ?? {}]);
}

export function parseRequest(head: string): Request {
  const [timeout, meta] = parseFields<[number | null, Meta]>(
    head || '[null,{}]',
    ([timeout, meta]) => (timeout === null || (typeof timeout === 'number' && timeout < 2 ** 31)) && isMeta(meta),
  );
  return { timeout, meta: Object.freeze(meta) };
}

/** A reply that succeeded has an empty head. */
export function errorHead(code: (typeof REPLY_CODES)[number], thrown: unknown): string {
  const own: unknown = (thrown as { code?: unknown } | undefined)?.code;
  const remoteCode = typeof own === 'number' ? own : typeof own === 'string' ? own.slice(0, 256) : null;
  return JSON.stringify([code, messageOf(thrown).slice(0, MOST_ERROR_CHARACTERS), remoteCode]);
}

export function parseError(head: string): RinglaneError {
  const [code, message, remoteCode] = parseFields<[(typeof REPLY_CODES)[number], string, string | number | null]>(
    head,
    ([code, message, remoteCode]) =>
      REPLY_CODES.some((known) => known === code) &&
      typeof message === 'string' &&
      (remoteCode === null || typeof remoteCode !== 'object'),
  );
  return new RinglaneError(code, message, { remoteCode: remoteCode ?? undefined });
}
