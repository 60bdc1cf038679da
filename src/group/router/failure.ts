// An error, as one rank tells it to another.
import { type ErrorCode, RinglaneError } from '../../base/errors.js';

export type Failure = readonly [code: ErrorCode, message: string, ranks: readonly number[]];

/** Both fit in the one frame that may have to carry it. */
const MOST_RANKS = 4096;
const MOST_CHARACTERS = 4096;

export function failureOf({ code, message, ranks = [] }: RinglaneError): Failure {
  return [code, message.slice(0, MOST_CHARACTERS), ranks.slice(0, MOST_RANKS)];
}

export function isFailure([code, message, ranks]: readonly unknown[]): boolean {
  return typeof code === 'string' && typeof message === 'string' && Array.isArray(ranks);
}

export function errorOf([code, message, ranks]: Failure): RinglaneError {
  return new RinglaneError(code, message, { ranks: [...ranks] });
}
