// The kinds of value that an option can have, in code and as text in a variable or a flag.
import { viewBytes } from './bytes.js';
import { RinglaneError, show } from './errors.js';

export interface ValueKind<T> {
  readonly allowed: string;
  /** The value must never be shown. */
  readonly hidden?: boolean;
  /** Returns undefined for a value that is not allowed. */
  check(value: unknown): T | undefined;
  fromText(text: string): unknown;
}

function decimal(text: string): number {
  return /^\d+(\.\d+)?$/.test(text) ? Number(text) : Number.NaN;
}

export function integer(least: number, most: number, unit: string = 'an integer'): ValueKind<number> {
  return {
    allowed: `${unit} from ${least} to ${most}`,
    check: (value) =>
      Number.isInteger(value) && (value as number) >= least && (value as number) <= most
        ? (value as number)
        : undefined,
    fromText: decimal,
  };
}

export function milliseconds(least: number): ValueKind<number> {
  return integer(least, 2 ** 31 - 1, 'whole milliseconds');
}

/** K, KB and KiB all mean 1024. */
function parseSize(text: string): number {
  const [, count = '', unit = ''] = /^\s*([\d.]+)\s*(?:([kmg])i?)?b?\s*$/i.exec(text) ?? [];
  return decimal(count) * 1024 ** ['', 'k', 'm', 'g'].indexOf(unit.toLowerCase());
}

export function size(least: string, most: string, powerOfTwo: boolean = false): ValueKind<number> {
  const range = integer(parseSize(least), parseSize(most));
  return {
    allowed: `${powerOfTwo ? 'a power of two' : 'a size'} from ${least} to ${most}, in bytes or as text like '1MiB'`,
    check(value: unknown): number | undefined {
      const bytes = range.check(typeof value === 'string' ? parseSize(value) : value);
      return powerOfTwo && !Number.isInteger(Math.log2(bytes ?? 1)) ? undefined : bytes;
    },
    fromText: parseSize,
  };
}

export const boolean: ValueKind<boolean> = {
  allowed: 'true or false',
  check: (value) => (typeof value === 'boolean' ? value : undefined),
  fromText: (text) => (/^(true|1|yes|on)$/i.test(text) ? true : /^(false|0|no|off)$/i.test(text) ? false : text),
};

export function choice<const T extends string | false>(...choices: T[]): ValueKind<T> {
  return {
    allowed: `one of ${choices.map(show).join(', ')}`,
    check: (value) => choices.find((one) => one === value),
    fromText: (text) => choices.find((one) => String(one) === text.toLowerCase()),
  };
}

export const text: ValueKind<string> = {
  allowed: 'a string that is not empty',
  check: (value) => (typeof value === 'string' && value !== '' ? value : undefined),
  fromText: (value) => value,
};

/** Text without what editors add to a file: a byte order mark, carriage returns, and space at either end. */
export function tidy(saved: string): string {
  return saved.replace(/\r\n?/g, '\n').trim();
}

/** Undefined for what was not UTF-8, such as UTF-16 or random bytes: different secrets would decode to the same text. */
export function textOf(value: unknown): string | undefined {
  const decoded = ArrayBuffer.isView(value) ? viewBytes('a secret', value).toString() : value;
  return typeof decoded === 'string' && !/[\0\ufffd]/.test(decoded) ? decoded : undefined;
}

export const secret: ValueKind<string> = {
  allowed: 'UTF-8 text that is not blank, in a string or a Buffer (write random bytes in hex or base64)',
  hidden: true,
  check: (value) => tidy(textOf(value) ?? '') || undefined,
  fromText: (value) => value,
};

export function listOf<T>(kind: ValueKind<T>): ValueKind<T[]> {
  return {
    allowed: `a list that is not empty, each entry ${kind.allowed}`,
    check(value: unknown): T[] | undefined {
      const entries = Array.isArray(value) ? Array.from(value, kind.check) : [];
      return entries.length > 0 && !entries.includes(undefined) ? (entries as T[]) : undefined;
    },
    fromText: (value) => value.split(',').map((entry) => kind.fromText(entry.trim())),
  };
}

/** `source` names the option, variable or flag in the error, and `given` is what the user wrote. */
export function readValue<T>(source: string, kind: ValueKind<T>, value: unknown, given: unknown = value): T {
  const checked = kind.check(value);
  if (checked !== undefined) return checked;
  const actual = kind.hidden ? '' : `, but is ${show(given)}`;
  throw new RinglaneError('ERR_INVALID_OPTION', `${source} must be ${kind.allowed}${actual}`);
}

export function readText<T>(source: string, kind: ValueKind<T>, given: string): T {
  return readValue(source, kind, kind.fromText(given.trim()), given);
}

/** Reads each option from `given`, or else from its RINGLANE_ variable. An empty variable is not set, and nor is a blank one, but for a secret. */
export function readOptions<T>(kinds: { [K in keyof T]-?: ValueKind<NonNullable<T[K]>> }, given: unknown): Partial<T> {
  if (typeof given !== 'object' || given === null || Array.isArray(given)) {
    throw new RinglaneError('ERR_INVALID_OPTION', `the options must be an object, but are of type ${typeof given}`);
  }
  const unknown = Object.keys(given).find((name) => !Object.hasOwn(kinds, name));
  if (unknown !== undefined) {
    const names = Object.keys(kinds).join(', ');
    throw new RinglaneError('ERR_INVALID_OPTION', `unknown option ${show(unknown)}; the options are ${names}`);
  }
  const options: Record<string, unknown> = {};
  for (const [name, kind] of Object.entries<ValueKind<unknown>>(kinds)) {
    const value: unknown = (given as Record<string, unknown>)[name];
    const variable = `RINGLANE_${name.replace(/[A-Z]/g, '_$&').toUpperCase()}`;
    const written = process.env[variable];
    if (value !== undefined) options[name] = readValue(`option ${name}`, kind, value);
    else if (written && (kind.hidden || written.trim()))
      options[name] = readText(`${variable} (option ${name})`, kind, written);
  }
  return options as Partial<T>;
}
