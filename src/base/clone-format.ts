// The bytes of a structured clone. docs/wire-format.md says what follows each tag.

/** The first four bytes, little-endian. No UTF-8, MessagePack or `node:v8` message begins with the first of them. */
export const SIGNATURE = 0x016c72c1;

export const enum Tag {
  Undefined = 0,
  Null = 1,
  False = 2,
  True = 3,
  Count = 4,
  Double = 5,
  BigInt = 6,
  Text = 7,
  /** An object that came earlier in the message. */
  Reference = 8,
  /** An object with its keys, and one with the keys of an earlier one. */
  Object = 9,
  SameKeys = 10,
  /** In place of a property that is not there. */
  Absent = 11,
  Array = 12,
  /** An array with holes, or with keys that are not indexes. */
  KeyedArray = 13,
  Map = 14,
  Set = 15,
  Date = 16,
  RegExp = 17,
  Boxed = 18,
  Error = 19,
  DomException = 20,
  Buffer = 21,
  ArrayBuffer = 22,
  View = 23,
}

export const ERRORS = [Error, EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError] as const;
/** What an error carries, beside its class. */
export const ERROR_KEYS = ['message', 'cause', 'code'] as const;

export const VIEWS = [
  'DataView',
  'Int8Array',
  'Uint8Array',
  'Uint8ClampedArray',
  'Int16Array',
  'Uint16Array',
  'Int32Array',
  'Uint32Array',
  'Float32Array',
  'Float64Array',
  'BigInt64Array',
  'BigUint64Array',
  'Float16Array',
] as const;

/** How many bytes of a message's ArrayBuffers may be zeros that it does not hold. */
export const MOST_PADDING = 1 << 20;

export type Properties = Record<string, unknown>;

/** What Node has had since version 20, and the compiler's library lacks. */
export interface Resizable extends ArrayBuffer {
  readonly resizable?: boolean;
  readonly maxByteLength: number;
  resize(length: number): void;
}

/** The methods behind `write` and `toString`, without their checks of the arguments. */
export interface TextBuffer extends Buffer {
  latin1Write(text: string, at: number, length: number): number;
  ucs2Write(text: string, at: number, length: number): number;
  latin1Slice(start: number, end: number): string;
  ucs2Slice(start: number, end: number): string;
}

/** What a list starts as, for `appended`. It stays empty. */
export const NOTHING: never[] = [];

/** Most values have one object, and a first `push` would make room for seventeen. */
export function appended<T>(list: T[], entry: T): T[] {
  if (list.length === 0) return [entry];
  list.push(entry);
  return list;
}
