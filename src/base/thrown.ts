import { Buffer } from 'node:buffer';
import { messageOf, show, unlessItThrows } from './errors.js';

/** What a handler threw, as plain data of a bounded size, which can pass to another thread or process. */
export interface Thrown {
  readonly message: string;
  readonly name: string | undefined;
  readonly code: string | number | undefined;
  readonly details: unknown;
}

const MOST_MESSAGE_CHARACTERS = 4096;
const MOST_NAME_CHARACTERS = 256;
const MOST_DETAILS_BYTES = 16 * 1024;

/** It never throws, whatever `thrown` is. */
export function describeThrown(thrown: unknown): Thrown {
  const [name, code, details] = ['name', 'code', 'details'].map((key) =>
    unlessItThrows(() => (thrown as Record<string, unknown>)[key]),
  );
  return {
    message: messageOf(thrown).slice(0, MOST_MESSAGE_CHARACTERS),
    name: shortText(name),
    code: typeof code === 'number' ? code : shortText(code),
    details: details === undefined ? undefined : plainDetails(details),
  };
}

function shortText(value: unknown): string | undefined {
  return typeof value === 'string' ? value.slice(0, MOST_NAME_CHARACTERS) : undefined;
}

/** Details that JSON cannot carry, or that are too large, become a short text. */
function plainDetails(details: unknown): unknown {
  const json = unlessItThrows(() => JSON.stringify(details));
  if (json !== undefined && Buffer.byteLength(json) <= MOST_DETAILS_BYTES) return JSON.parse(json);
  return show(details).slice(0, MOST_DETAILS_BYTES / 8);
}
