// What a handler threw, as plain data of a bounded size, which can pass to another thread or process. No stack is in it.
import { Buffer } from 'node:buffer';
import { types } from 'node:util';
import { ERRORS, SIGNATURE } from './clone-format.js';
import { decodeClone, withoutStack } from './clone-reader.js';
import { encodeClone } from './clone-writer.js';
import { messageOf, show, unlessItThrows } from './errors.js';

export interface Thrown {
  readonly message: string;
  readonly name?: string;
  readonly code?: string | number;
  readonly details?: Packed;
  readonly cause?: Cause;
  readonly errors?: readonly Cause[];
}

/** A structured clone in base64, or for a peer that lacks those, JSON in base64. */
type Packed = string;
/** A cause need not be an error. */
type Cause = Thrown | Packed;

const MOST_MESSAGE_CHARACTERS = 4096;
const MOST_NAME_CHARACTERS = 256;
const MOST_DETAILS_BYTES = 16 * 1024;
/** Of JSON. The first error always fits, and the whole leaves room in a frame for the notes of what was left out. */
const MOST_BYTES = 56 * 1024;
const MOST_CAUSES = 64;
const LEFT_OUT: Thrown = { message: 'further causes were left out' };

/** What `errorOf` has made. The message of such an AggregateError names its errors already. */
const rebuilt = new WeakSet<object>();

function fieldOf(thrown: unknown, key: string): unknown {
  return unlessItThrows(() => (thrown as Record<string, unknown>)[key]);
}

function shortText(value: unknown): string | undefined {
  return typeof value === 'string' ? value.slice(0, MOST_NAME_CHARACTERS) : undefined;
}

function isError(value: unknown): boolean {
  return unlessItThrows(() => value instanceof Error) || types.isNativeError(value) || isText(fieldOf(value, 'stack'));
}

function isText(value: unknown): value is string {
  return typeof value === 'string';
}

/** For `JSON.stringify`, which would leave out an error's message, and keep the stack that its `toJSON` gives. */
function omitStacks(key: string, value: unknown): unknown {
  if (key === 'stack') return undefined;
  return types.isNativeError(value) ? { ...value, name: value.name, message: value.message } : value;
}

function encodeJson(value: unknown): Buffer {
  return Buffer.from(JSON.stringify(value, omitStacks));
}

/** What cannot be cloned, as it holds a function or a URL, goes as JSON sees it. Failing that, or if too large, as text. */
function pack(value: unknown, json: boolean): Packed {
  const encode = json ? encodeJson : encodeClone;
  const bytes =
    unlessItThrows(() => encode(value)) ?? unlessItThrows(() => encode(JSON.parse(encodeJson(value).toString())));
  const fits = bytes !== undefined && bytes.length <= MOST_DETAILS_BYTES;
  return (fits ? bytes : encode(show(value).slice(0, MOST_DETAILS_BYTES / 8))).toString('base64');
}

/** A newer Node may have kinds of value that this one lacks, and the rest of the error is still of use. */
function unpack(packed: Packed): unknown {
  try {
    const bytes = Buffer.from(packed, 'base64');
    return bytes[0] === (SIGNATURE & 0xff) ? decodeClone(bytes) : JSON.parse(bytes.toString());
  } catch (error) {
    return `a value that cannot be decoded: ${messageOf(error)}`;
  }
}

/** An `ERR_REMOTE` that is thrown on stands for what was first thrown, however many hops ago. */
function isRemote(thrown: unknown): boolean {
  return fieldOf(thrown, 'code') === 'ERR_REMOTE' && fieldOf(thrown, 'name') === 'RinglaneError';
}

function withoutCauses(thrown: unknown, message: string, json: boolean): Thrown {
  const keys = isRemote(thrown) ? ['remoteName', 'remoteCode', 'details'] : ['name', 'code', 'details'];
  const [name, code, details] = keys.map((key) => fieldOf(thrown, key));
  return {
    message: message.slice(0, MOST_MESSAGE_CHARACTERS),
    name: shortText(name),
    code: Number.isFinite(code) ? (code as number) : shortText(code),
    details: details === undefined ? undefined : pack(details, json),
  };
}

/** The errors that it gathers, and one more than can be described, if it has that many. */
function errorsOf(thrown: unknown): unknown[] | undefined {
  return unlessItThrows(() => {
    const { name, errors, error, suppressed } = thrown as Record<string, unknown>;
    const gathers = name === 'AggregateError' || thrown instanceof AggregateError || isRemote(thrown);
    if (gathers && Array.isArray(errors)) return [...errors.slice(0, MOST_CAUSES + 1)];
    return name === 'SuppressedError' ? [error, suppressed] : undefined;
  });
}

/** Describes one error's causes, depth first, until they have used up their room. */
class CauseWalk {
  private bytes = 0;
  private count = 0;
  private readonly path = new Set<unknown>();

  constructor(private readonly json: boolean) {}

  /** `own` is what `withoutCauses` gave. */
  withCauses(thrown: unknown, own: Thrown): Thrown {
    this.path.add(thrown);
    const cause = fieldOf(thrown, 'cause');
    const described = {
      ...own,
      cause: cause === undefined ? undefined : this.describe(cause),
      errors: this.list(thrown),
    };
    this.path.delete(thrown);
    return described;
  }

  /** Returns false if there is no room for it. */
  charge(described: Cause): boolean {
    this.bytes += Buffer.byteLength(JSON.stringify(described));
    return this.bytes <= MOST_BYTES;
  }

  private list(thrown: unknown): Cause[] | undefined {
    const errors = errorsOf(thrown);
    const described: Cause[] = [];
    for (const each of errors ?? []) {
      described.push(this.describe(each));
      if (this.full) break;
    }
    return errors && described;
  }

  private get full(): boolean {
    return this.count > MOST_CAUSES || this.bytes > MOST_BYTES;
  }

  private describe(cause: unknown): Cause {
    this.count++;
    if (this.full || this.path.has(cause)) return LEFT_OUT;
    const message = fieldOf(cause, 'message');
    const own = isError(cause)
      ? withoutCauses(cause, isText(message) ? message : '', this.json)
      : pack(cause, this.json);
    if (!this.charge(own)) return LEFT_OUT;
    return isText(own) ? own : this.withCauses(cause, own);
  }
}

/** It never throws, whatever `thrown` is. With `json`, its values are packed as that. */
export function describeThrown(thrown: unknown, json: boolean = false): Thrown {
  const message = messageOf(rebuilt.has(thrown as Error) ? fieldOf(thrown, 'message') : thrown);
  const own = withoutCauses(thrown, message, json);
  if (typeof thrown !== 'object') return own;
  const walk = new CauseWalk(json);
  walk.charge(own);
  return walk.withCauses(thrown, own);
}

/** It keeps the code, the details and the causes of `cause`. */
export function describeFailure(problem: string, cause: unknown): Thrown {
  const thrown = describeThrown(cause);
  return { ...thrown, message: `${problem}: ${thrown.message}` };
}

/** Checks what a peer says is one. */
export function isThrown(value: unknown, depth: number = 0): value is Thrown {
  const { message, name = '', code = '', details = '', cause = '', errors = [] } = Object(value);
  const isCause = (each: unknown): boolean => isText(each) || (depth <= MOST_CAUSES && isThrown(each, depth + 1));
  return (
    [message, name, details].every(isText) &&
    (isText(code) || typeof code === 'number') &&
    Array.isArray(errors) &&
    errors.length <= MOST_CAUSES + 1 &&
    [cause, ...errors].every(isCause)
  );
}

function causeOf(cause: Cause): unknown {
  return isText(cause) ? unpack(cause) : errorOf(cause);
}

/** What it holds, as values again. */
export function partsOf({ details, cause, errors }: Thrown): { details: unknown; cause: unknown; errors?: unknown[] } {
  return {
    details: details === undefined ? undefined : unpack(details),
    cause: cause === undefined ? undefined : causeOf(cause),
    errors: errors?.map(causeOf),
  };
}

/** An error that looks like the one described, and is described in the same way again. */
export function errorOf(thrown: Thrown): Error {
  const { message, name, code } = thrown;
  const { details, cause, errors } = partsOf(thrown);
  const options = cause === undefined ? undefined : { cause };
  const Class = ERRORS.find((each) => each.name === name) ?? Error;
  const error = errors ? new AggregateError(errors, message, options) : new Class(message, options);
  if (name !== error.name) Reflect.set(error, 'name', name);
  rebuilt.add(Object.assign(error, code !== undefined && { code }, details !== undefined && { details }));
  return withoutStack(error);
}
