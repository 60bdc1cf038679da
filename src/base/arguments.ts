// Checks of what callers pass to methods. Each throws ERR_INVALID_ARGUMENT.
import { Buffer } from 'node:buffer';
import { throwIfAborted } from './abort.js';
import { invalidArgument, RinglaneError } from './errors.js';

/** As for Node's own timers. */
export const LONGEST_TIMEOUT = 2 ** 31 - 1;

const MOST_NAME_BYTES = 256;
/** `Object.create(null)` would make a dictionary, in which each absent option is a slow lookup. */
const NONE = Object.freeze(Object.setPrototypeOf({}, null));

/** Refuses unknown keys: a misspelt `tag` or `timeout` would otherwise misroute or hang in silence. */
export function checkOptions<T extends object>(options: T | undefined, known: readonly (keyof T)[]): Partial<T> {
  if (options === undefined) return NONE;
  if (typeof options !== 'object' || options === null || ArrayBuffer.isView(options)) {
    throw invalidArgument('options', options, `an object with any of: ${known.join(', ')}`);
  }
  for (const key in options) {
    if (!known.includes(key) && Object.hasOwn(options, key)) {
      throw new RinglaneError('ERR_INVALID_ARGUMENT', `unknown option '${key}'; the options are ${known.join(', ')}`);
    }
  }
  return options;
}

/** For a method that has none. It may be an event's listener, so anything but an options object passes. */
export function checkNoOptions(method: string, [given]: readonly unknown[]): void {
  const plain =
    typeof given === 'object' && given !== null && !Object.getPrototypeOf(Object.getPrototypeOf(given) ?? given);
  const [key] = plain ? Object.keys(given) : [];
  if (key) throw new RinglaneError('ERR_INVALID_ARGUMENT', `unknown option '${key}'; ${method} has no options`);
}

/** The same for a method that rejects and never throws. Its promise is `start`'s own, which callers may share. */
export function withoutOptions(method: string, given: readonly unknown[], start: () => Promise<void>): Promise<void> {
  try {
    checkNoOptions(method, given);
  } catch (error) {
    return Promise.reject(error);
  }
  return start();
}

export function checkInteger(name: string, value: unknown, least: number, most: number): number {
  if (Number.isInteger(value) && (value as number) >= least && (value as number) <= most) return value as number;
  throw invalidArgument(name, value, `an integer from ${least} to ${most}`);
}

export function checkTag(tag: unknown): number {
  if (typeof tag === 'number' && tag >>> 0 === tag) return tag >>> 0;
  throw invalidArgument('tag', tag, 'an integer from 0 to 4294967295');
}

/** No timeout is `Infinity`. */
export function checkTimeout(timeout: unknown): number {
  if (timeout === undefined || timeout === Infinity) return Infinity;
  if (typeof timeout === 'number' && timeout >= 0 && timeout <= LONGEST_TIMEOUT) return timeout;
  throw invalidArgument('timeout', timeout, `milliseconds from 0 to ${LONGEST_TIMEOUT}, or Infinity`);
}

/** Also throws the signal's reason if it has aborted. */
export function checkSignal(signal: AbortSignal | undefined): void {
  if (signal === undefined) return;
  if (typeof signal?.addEventListener !== 'function' || typeof signal.aborted !== 'boolean') {
    throw invalidArgument('signal', signal, 'an AbortSignal');
  }
  throwIfAborted(signal);
}

/** What bounds one wait. No timeout is `Infinity`. */
export interface WaitOptions {
  readonly signal: AbortSignal | undefined;
  readonly timeout: number;
}

const UNBOUNDED: WaitOptions = { signal: undefined, timeout: Infinity };

/** For a method whose only options are these. */
export function limitsIn(options: Partial<WaitOptions> | undefined): WaitOptions {
  if (options === undefined) return UNBOUNDED;
  const { signal, timeout } = checkOptions(options, ['signal', 'timeout']);
  checkSignal(signal);
  return { signal, timeout: checkTimeout(timeout) };
}

/** For a method whose only option is `signal`. */
export function signalIn(options: { signal?: AbortSignal } | undefined): AbortSignal | undefined {
  const { signal } = checkOptions(options, ['signal']);
  checkSignal(signal);
  return signal;
}

export function checkFunction(name: string, value: unknown): void {
  if (typeof value !== 'function') throw invalidArgument(name, value, 'a function');
}

export function checkBoolean(name: string, value: unknown): boolean {
  if (typeof value === 'boolean') return value;
  throw invalidArgument(name, value, 'true or false');
}

export function checkChoice<T extends string>(name: string, value: unknown, choices: readonly T[]): T {
  if (choices.includes(value as T)) return value as T;
  throw invalidArgument(name, value, `one of ${choices.map((choice) => `'${choice}'`).join(', ')}`);
}

/** Returns a copy. */
export function checkStrings(name: string, value: unknown): string[] {
  if (Array.isArray(value) && value.every((each) => typeof each === 'string')) return [...value];
  throw invalidArgument(name, value, 'an array of strings');
}

/** The name of a method, a service or a topic. */
export function checkName(name: string, value: unknown): string {
  if (isName(value)) return value;
  throw invalidArgument(name, value, `a string of 1 to ${MOST_NAME_BYTES} bytes`);
}

export function isName(value: unknown): value is string {
  return typeof value === 'string' && value !== '' && Buffer.byteLength(value) <= MOST_NAME_BYTES;
}
