import { Buffer } from 'node:buffer';
import { checkChoice } from '../base/arguments.js';
import { type Data, EMPTY, toBytes } from '../base/bytes.js';
import { decodeClone } from '../base/clone-reader.js';
import { encodeClone } from '../base/clone-writer.js';
import { invalidArgument, messageOf, RinglaneError } from '../base/errors.js';
import { lock } from '../memory/lent.js';
import { ownCopy } from '../memory/slab.js';

/** Turns a service's arguments, results and items into bytes, and back. */
export interface Codec {
  /** The result is copied, so its memory may be reused. */
  // biome-ignore lint/suspicious/noExplicitAny: a codec for any narrower type must fit.
  encode(value: any): Data;
  decode(data: Buffer): unknown;
}

export type CodecName = (typeof NAMES)[number];

const NAMES = ['json', 'v8', 'clone'] as const;
const CLONE: Codec = { encode: (value: unknown): Data => encodeClone(value, lock), decode: decodeClone };

const CODECS: Readonly<Record<CodecName, Codec>> = {
  json: {
    encode(value: unknown): Data {
      const text: string | undefined = JSON.stringify(value);
      if (text === undefined) throw new TypeError(`JSON has no ${typeof value}`);
      return text;
    },
    decode: (data: Buffer): unknown => JSON.parse(data.toString()),
  },
  v8: CLONE,
  clone: CLONE,
};

/** A codec whose failures say what they were about. `undefined` is an empty message, and no codec has to encode it. */
export class Coder {
  private readonly codec: Codec;
  readonly custom: boolean;
  readonly clones: boolean;

  constructor(codec: Codec | CodecName) {
    this.custom = typeof codec !== 'string';
    this.codec = typeof codec === 'string' ? CODECS[checkChoice('codec', codec, NAMES)] : codec;
    this.clones = this.codec === CLONE;
    if (typeof this.codec?.encode !== 'function' || typeof this.codec.decode !== 'function') {
      throw invalidArgument('codec', codec, "'clone', 'json' or { encode, decode }");
    }
  }

  encode(value: unknown, what: string, method: string): Uint8Array {
    try {
      if (value === undefined) return EMPTY;
      const encoded = this.codec.encode(value);
      const bytes = toBytes(encoded, "the codec's result");
      // An interceptor could detach Node's pool, where a short text lies. A custom codec may use its memory again.
      const copies = typeof encoded === 'string' ? bytes.length < Buffer.poolSize : this.custom;
      return copies ? ownCopy(bytes) : bytes;
    } catch (cause) {
      throw new RinglaneError('ERR_CODEC', `cannot encode ${what} of '${method}': ${messageOf(cause)}`, { cause });
    }
  }

  decode(data: Buffer, what: string, method: string, mayHaveRun?: boolean): unknown {
    try {
      return data.length === 0 && !this.custom ? undefined : this.codec.decode(data);
    } catch (cause) {
      // Some codecs, such as protobuf, make empty messages of their own. To any other, this one is undefined.
      if (data.length === 0) return undefined;
      throw new RinglaneError('ERR_CODEC', `cannot decode ${what} of '${method}': ${messageOf(cause)}`, {
        cause,
        mayHaveRun,
      });
    }
  }
}
