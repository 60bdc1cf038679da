// Decodes what clone-writer.ts encodes. The bytes are a peer's, so they may be anything.
import { clone } from './bytes.js';
import {
  appended,
  ERROR_KEYS,
  ERRORS,
  NOTHING,
  type Properties,
  SIGNATURE,
  Tag,
  type TextBuffer,
  VIEWS,
} from './clone-format.js';
import { CloneInput } from './clone-input.js';
import { type ClonedBuffer, readMemory } from './clone-memory.js';

interface KeyList {
  readonly keys: readonly string[];
  /** Whether assigning one of them might reach the prototype, as `__proto__` does. */
  readonly inherited: boolean;
}

/** An object with more keys is a table. V8 fills one that has no prototype without making a shape for each key. */
const MOST_FIELDS = 127;

/** Most values have the keys of an earlier one, so the latest lists are kept, with their bytes. */
const shapes: ({ readonly list: KeyList; readonly bytes: readonly number[] } | undefined)[] =
  Array(256).fill(undefined);
const MOST_SHAPE_BYTES = 256;

function copyOf(bytes: Buffer, start: number, end: number): number[] {
  const copy: number[] = [];
  for (let at = start; at < end; at++) copy.push(bytes[at]);
  return copy;
}

/** The value shares no memory with `data`. It throws if that is no structured clone. */
export function decodeClone(data: Buffer): unknown {
  const first = data.length < 4 ? 0 : data[0] | (data[1] << 8) | (data[2] << 16) | (data[3] << 24);
  if (first !== SIGNATURE) throw new TypeError('it is no structured clone; do both ends use the same codec?');
  const input = new CloneInput(data as TextBuffer, 4, data.length);
  const value = new CloneReader(input).value();
  if (input.at !== input.end) throw new RangeError('bytes follow the value');
  return value;
}

function define(object: object, key: string, value: unknown, enumerable: boolean): void {
  Object.defineProperty(object, key, { value, enumerable, writable: true, configurable: true });
}

function entryOf<T>(table: readonly T[], index: number): T {
  if (index >= table.length) throw new RangeError('the value refers to something that it lacks');
  return table[index];
}

/** An error that was made elsewhere has no stack here. */
export function withoutStack<E extends Error>(error: E): E {
  define(error, 'stack', Error.prototype.toString.call(error), false);
  return error;
}

class CloneReader {
  private objects: unknown[] = NOTHING;
  private keyLists: KeyList[] = NOTHING;
  private memories: ClonedBuffer[] | undefined = undefined;

  constructor(private readonly input: CloneInput) {}

  value(tag: Tag = this.input.byte()): unknown {
    const { input } = this;
    switch (tag) {
      case Tag.Undefined:
        return undefined;
      case Tag.Null:
        return null;
      case Tag.False:
        return false;
      case Tag.True:
        return true;
      case Tag.Count:
        return input.count();
      case Tag.Double:
        return input.double();
      case Tag.Text:
        return input.text();
      case Tag.Object:
        return this.properties(this.keyList());
      case Tag.SameKeys:
        return this.properties(entryOf(this.keyLists, input.count()));
      case Tag.Array:
        return this.array();
      default:
        return this.rare(tag);
    }
  }

  private rare(tag: Tag): unknown {
    const { input } = this;
    switch (tag) {
      case Tag.BigInt: {
        const digits = input.text();
        return digits.startsWith('-') ? -BigInt(`0x${digits.slice(1)}`) : BigInt(`0x${digits}`);
      }
      case Tag.Reference:
        return entryOf(this.objects, input.count());
      case Tag.KeyedArray:
        return this.keyedArray();
      case Tag.Map: {
        const map = this.numbered(new Map());
        for (let left = input.size(); left > 0; left--) map.set(this.value(), this.value());
        return map;
      }
      case Tag.Set: {
        const set = this.numbered(new Set());
        for (let left = input.size(); left > 0; left--) set.add(this.value());
        return set;
      }
      case Tag.Date:
        return this.numbered(new Date(input.double()));
      case Tag.RegExp:
        return this.numbered(new RegExp(input.text(), input.text()));
      case Tag.Boxed:
        return this.numbered(Object(this.value()));
      case Tag.Error:
        return this.error();
      case Tag.DomException:
        return this.numbered(withoutStack(new DOMException(input.text(), input.text())));
      case Tag.Buffer:
        return this.numbered(clone(input.bytes.subarray(input.skip(input.count()), input.at)));
      case Tag.ArrayBuffer:
        return this.numbered(this.memory().buffer);
      case Tag.View:
        return this.numbered(this.view());
      default:
        throw new RangeError(`no value has the tag ${tag}`);
    }
  }

  /** Call before reading what it holds, which may refer to it. */
  private numbered<T>(object: T): T {
    this.objects = appended(this.objects, object);
    return object;
  }

  private keyList(): KeyList {
    const { input } = this;
    const { bytes, at } = input;
    // The number of keys, and the length and the first letter of the first.
    const slot = (bytes[at] * 61 + bytes[at + 1] * 13 + bytes[at + 2]) & (shapes.length - 1);
    const known = shapes[slot];
    const list = known && input.skipIfNext(known.bytes) ? known.list : this.newKeyList();
    if (list !== known?.list && input.at - at <= MOST_SHAPE_BYTES)
      shapes[slot] = { list, bytes: copyOf(bytes, at, input.at) };
    this.keyLists = appended(this.keyLists, list);
    return list;
  }

  private newKeyList(): KeyList {
    const keys: string[] = [];
    let inherited = false;
    const size = this.input.size();
    while (keys.length < size) {
      const key = size > MOST_FIELDS ? this.input.text() : this.input.key();
      inherited ||= size <= MOST_FIELDS && key in Object.prototype;
      keys.push(key);
    }
    return { keys, inherited };
  }

  private properties({ keys, inherited }: KeyList): Properties {
    const isTable = keys.length > MOST_FIELDS;
    const object: Properties = this.numbered(isTable ? Object.create(null) : {});
    for (const key of keys) {
      const tag = this.input.byte();
      if (tag === Tag.Absent) continue;
      if (inherited) define(object, key, this.value(tag), true);
      else object[key] = this.value(tag);
    }
    return isTable ? Object.setPrototypeOf(object, Object.prototype) : object;
  }

  private array(): unknown[] {
    const { input } = this;
    const length = input.size();
    const array = this.numbered<unknown[]>([]);
    for (let i = 0; i < length; i++) {
      const tag = input.byte();
      array.push(tag === Tag.Count ? input.count() : this.value(tag));
    }
    return array;
  }

  private keyedArray(): unknown[] {
    const { input } = this;
    const array = this.numbered<unknown[]>([]);
    const length = input.count();
    // The greatest length makes it a dictionary, so that its holes take no memory.
    array.length = 2 ** 32 - 1;
    for (let left = input.size(); left > 0; left--) define(array, input.text(), this.value(), true);
    array.length = length;
    return array;
  }

  private error(): Error {
    const error = this.numbered(new (entryOf(ERRORS, this.input.count()))());
    for (const key of ERROR_KEYS) {
      const tag = this.input.byte();
      if (tag !== Tag.Absent) define(error, key, this.value(tag), false);
    }
    return withoutStack(error);
  }

  private memory(): ClonedBuffer {
    this.memories ??= readMemory(this.input);
    return entryOf(this.memories, this.input.count());
  }

  private view(): ArrayBufferView {
    const { input } = this;
    const name = entryOf(VIEWS, input.count());
    const View = Reflect.get(globalThis, name);
    if (!View) throw new TypeError(`this version of Node has no ${name}`);
    const { buffer, cut } = this.memory();
    const [offset, bytes] = [input.count() - cut, input.count() - 1];
    return new View(buffer, offset, bytes < 0 ? undefined : bytes / (View.BYTES_PER_ELEMENT ?? 1));
  }
}
