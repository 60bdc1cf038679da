// The bytes of a structured clone: the signature, and then one value, which is a tag byte and what is listed here.
//
//   Count, Double        a count; a double
//   BigInt, Text         a text, which for a bigint is hexadecimal
//   Reference            the number of an earlier object
//   Object               a count, that many keys as texts, and a value for each
//   SameKeys             the number of an earlier list of keys, and the values
//   Array                a count, and the values
//   KeyedArray           its length, a count, and a text and a value for each
//   Map, Set             a count, and the keys and values, or the members
//   Date, RegExp, Boxed  a double; its source and flags as texts; a value
//   Error                a count for its class in ERRORS, and a value for each of ERROR_KEYS
//   DomException         its message and name as texts
//   Buffer               a count, and the bytes
//   ArrayBuffer          its index
//   View                 counts: its class in VIEWS, its buffer's index, its offset, and its bytes plus 1, or 0 if it
//                        follows its buffer's length
//
// All is little-endian. A count has seven bits to a byte, the lowest first, and the top bit says that more follow. A text is
// a count of twice its length, and then Latin-1; or of one more than that, and then UTF-16. Objects and lists of keys are
// each numbered from 0, in the order in which they begin.
//
// Any ArrayBuffers follow the value, and then a 32-bit word with their position. Each has five counts and its bytes: its
// length; its greatest length plus 1, or 0; how much was cut from its start; and the offset and the number of the bytes that
// follow. The rest of it is zeros.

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
