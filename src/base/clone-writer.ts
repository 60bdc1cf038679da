// Encodes what structuredClone carries. `node:v8` does too, but takes twice as long as JSON for plain values.
import { Buffer } from 'node:buffer';
import { types } from 'node:util';
import { copy, viewBytes } from './bytes.js';
import { appended, ERROR_KEYS, ERRORS, NOTHING, type Properties, SIGNATURE, Tag, VIEWS } from './clone-format.js';
import { ShownMemory, tracksLength } from './clone-memory.js';
import { CloneOutput } from './clone-output.js';
import { show, unlessItThrows } from './errors.js';

/** Up to this many objects, a search is quicker than a hash. */
const MOST_SEARCHED = 16;
const MOST_SPARE_BYTES = 64 * 1024;

const { isProxy } = types;
const { toString: tagOf } = Object.prototype;
const TYPED_ARRAY = Object.getPrototypeOf(Uint8Array.prototype);
const BOXES = [
  [types.isNumberObject, Number],
  [types.isStringObject, String],
  [types.isBooleanObject, Boolean],
  [types.isBigIntObject, BigInt],
] as const;

/** The prototypes whose objects are known to be no more than their properties. */
const ordinary = new WeakSet<object>();
let spare: CloneOutput | undefined;

/** Throws a TypeError for what cannot be carried. Results share memory, so one that user code will see needs `lock`. */
export function encodeClone(value: unknown, lock?: (chunk: ArrayBuffer) => void): Buffer {
  // A getter may encode something else meanwhile.
  const output = spare ?? new CloneOutput();
  spare = undefined;
  output.word(SIGNATURE);
  const writer = new CloneWriter(output);
  writer.value(value);
  writer.memory?.write(output);
  if (output.bytes.length <= MOST_SPARE_BYTES) spare = output;
  return output.take(lock);
}

function refusal(value: unknown): TypeError {
  return new TypeError(`${show(value)} cannot be cloned into another process`);
}

/** An object of the platform's, such as a Promise or a Blob, has a tag or no keys. Only structuredClone knows them all. */
function checkOrdinary(value: object, prototype: object | null): void {
  if (prototype && ordinary.has(prototype)) return;
  const [tagged, empty] = [Symbol.toStringTag in value, Object.keys(value).length === 0];
  if (!tagged && !empty) return;
  // Node 20 would clone a URL or a Headers as `{}`.
  const cloned = tagged && empty ? undefined : unlessItThrows(() => structuredClone(value));
  if (!cloned || Object.getPrototypeOf(Object.getPrototypeOf(cloned)) !== null) throw refusal(value);
  if (prototype && Object.getPrototypeOf(prototype)) ordinary.add(prototype);
}

function sameKeys(a: readonly string[], b: readonly string[]): boolean {
  if (a.length !== b.length) return false;
  for (let i = 0; i < a.length; i++) if (a[i] !== b[i]) return false;
  return true;
}

class CloneWriter {
  memory: ShownMemory | undefined = undefined;
  /** The objects so far, and each one's number once there are too many to search. */
  private first: object[] = NOTHING;
  private numbers: Map<object, number> | undefined = undefined;
  private keyLists: string[][] = NOTHING;

  constructor(private readonly output: CloneOutput) {}

  value(value: unknown): void {
    const { output } = this;
    if (typeof value === 'string') {
      output.byte(Tag.Text);
      output.text(value);
    } else if (typeof value === 'number') {
      this.number(value);
    } else if (typeof value === 'object') {
      if (value === null) output.byte(Tag.Null);
      else this.object(value);
    } else if (typeof value === 'boolean') output.byte(value ? Tag.True : Tag.False);
    else if (value === undefined) output.byte(Tag.Undefined);
    else if (typeof value === 'bigint') {
      output.byte(Tag.BigInt);
      output.text(value.toString(16));
    } else throw refusal(value);
  }

  private number(value: number): void {
    const { output } = this;
    if (value >>> 0 === value && (value > 0 || 1 / value > 0)) output.tagged(Tag.Count, value);
    else {
      output.byte(Tag.Double);
      output.double(value);
    }
  }

  private object(value: object): void {
    const number = this.numberOf(value);
    if (number >= 0) this.output.tagged(Tag.Reference, number);
    else if (isProxy(value)) throw new TypeError('a Proxy cannot be cloned');
    else if (Array.isArray(value)) this.array(value);
    else if (Object.getPrototypeOf(value) === Object.prototype)
      this.properties(value as Properties, Object.keys(value));
    else this.instance(value);
  }

  /** Returns -1 for an object that is new, and gives it the next number. */
  private numberOf(value: object): number {
    const { first, numbers } = this;
    const number = numbers ? (numbers.get(value) ?? -1) : first.indexOf(value);
    if (number >= 0) return number;
    if (numbers) numbers.set(value, numbers.size);
    else this.first = appended(first, value);
    if (!numbers && first.length > MOST_SEARCHED) this.numbers = new Map(first.map((each, index) => [each, index]));
    return -1;
  }

  private properties(object: Properties, keys: string[]): void {
    const { output, keyLists } = this;
    if ((keys.length === 0 || keys[0] === '0') && tagOf.call(object) === '[object Arguments]') throw refusal(object);
    const oldest = Math.max(0, keyLists.length - MOST_SEARCHED);
    let index = keyLists.length - 1;
    while (index >= oldest && !sameKeys(keyLists[index], keys)) index--;
    if (index >= oldest) this.output.tagged(Tag.SameKeys, index);
    else {
      this.keyLists = appended(keyLists, keys);
      this.output.tagged(Tag.Object, keys.length);
      for (const key of keys) output.text(key);
    }
    for (const key of keys) {
      const value = object[key];
      // A getter may have deleted it.
      if (value === undefined && !Object.hasOwn(object, key)) output.byte(Tag.Absent);
      else this.value(value);
    }
  }

  private array(array: unknown[]): void {
    const { length } = array;
    // Unlike Object.keys, this finds extra keys without making a string of each index.
    const values = Object.values(array);
    let dense = values.length === length;
    for (let i = 0; dense && i < length; i++) dense = i in array;
    if (dense) {
      this.output.tagged(Tag.Array, length);
      for (const value of values) {
        if (typeof value === 'number') this.number(value);
        else this.value(value);
      }
      return;
    }
    const keys = Object.keys(array);
    if (keys.length !== values.length) throw new TypeError('a getter changed the keys of its array');
    this.output.tagged(Tag.KeyedArray, length);
    this.output.count(keys.length);
    for (const [index, key] of keys.entries()) {
      this.output.text(key);
      this.value(values[index]);
    }
  }

  /** By what it is, and not by `instanceof`, since it may be of another realm or have methods of its own. */
  private instance(value: object): void {
    const { output } = this;
    if (ArrayBuffer.isView(value)) this.view(value);
    else if (types.isDate(value)) {
      output.byte(Tag.Date);
      output.double(Date.prototype.getTime.call(value));
    } else if (types.isMap(value)) {
      const entries = [...Map.prototype.entries.call(value)];
      this.output.tagged(Tag.Map, entries.length);
      for (const entry of entries) for (const each of entry) this.value(each);
    } else if (types.isSet(value)) {
      const members = [...Set.prototype.values.call(value)];
      this.output.tagged(Tag.Set, members.length);
      for (const each of members) this.value(each);
    } else if (types.isRegExp(value)) {
      const { source, flags } = new RegExp(value);
      output.byte(Tag.RegExp);
      output.text(source);
      output.text(flags);
    } else if (value instanceof DOMException) {
      output.byte(Tag.DomException);
      output.text(value.message);
      output.text(value.name);
    } else if (types.isNativeError(value)) this.error(value);
    else if (types.isBoxedPrimitive(value)) this.boxed(value);
    else if (types.isArrayBuffer(value)) this.output.tagged(Tag.ArrayBuffer, this.show(value, 0, value.byteLength));
    else {
      checkOrdinary(value, Object.getPrototypeOf(value));
      // An error that was made without `class` may have its stack as a plain property.
      const keys = Object.keys(value);
      this.properties(value as Properties, value instanceof Error ? keys.filter((key) => key !== 'stack') : keys);
    }
  }

  private boxed(value: object): void {
    const box = BOXES.find(([is]) => is(value));
    if (!box) throw refusal(value);
    this.output.byte(Tag.Boxed);
    this.value(Reflect.apply(box[1].prototype.valueOf, value, []));
  }

  /** Unlike structuredClone, it leaves out the stack, and keeps a `code`. */
  private error(error: Error): void {
    const { name } = error;
    const kind = ERRORS.findIndex((each) => each.name === name);
    this.output.tagged(Tag.Error, Math.max(0, kind));
    for (const key of ERROR_KEYS) {
      const own = Object.getOwnPropertyDescriptor(error, key);
      const isCode = typeof own?.value === 'string' || typeof own?.value === 'number';
      if (!own || !('value' in own) || (key === 'code' && !isCode)) this.output.byte(Tag.Absent);
      else this.value(key === 'message' ? `${own.value}` : own.value);
    }
  }

  private view(view: ArrayBufferView): void {
    const { output } = this;
    const name = Reflect.get(TYPED_ARRAY, Symbol.toStringTag, view) ?? 'DataView';
    // This throws for a view whose buffer has been transferred, or has shrunk.
    if (name !== 'DataView') TYPED_ARRAY.at.call(view, 0);
    if (Buffer.isBuffer(view)) {
      const bytes = viewBytes('a Buffer', view);
      this.output.tagged(Tag.Buffer, bytes.length);
      output.reserve(bytes.length);
      copy(output.bytes, output.at, bytes);
      output.at += bytes.length;
      return;
    }
    const { buffer, byteOffset, byteLength } = view;
    if (!VIEWS.includes(name)) throw refusal(view);
    this.output.tagged(Tag.View, VIEWS.indexOf(name));
    output.count(this.show(buffer, byteOffset, byteLength));
    output.count(byteOffset);
    output.count(tracksLength(view) ? 0 : byteLength + 1);
  }

  private show(buffer: ArrayBufferLike, start: number, length: number): number {
    this.memory ??= new ShownMemory();
    return this.memory.add(buffer, start, length);
  }
}
