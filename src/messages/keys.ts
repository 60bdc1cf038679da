// A receive asks for a sender and a tag, either of which may be ANY. One number stands for the pair.
import { checkTag } from '../base/arguments.js';

export const ANY = -1;

const TAGS = 2 ** 33;

/** It is 0 when both are ANY. */
export function keyOf(from: number, tag: number): number {
  return (from + 1) * TAGS + (tag + 1);
}

/** The same for a `tag` option, which may be left out. */
export function wantedKey(from: number, tag: unknown): number {
  return keyOf(from, tag === undefined ? ANY : checkTag(tag));
}

export function senderOf(key: number): number {
  return Math.floor(key / TAGS) - 1;
}

export function tagOf(key: number): number {
  return (key % TAGS) - 1;
}

/** The keys under which a receive that names the tag may ask for a message. */
export function taggedKeys(from: number, tag: number): number[] {
  return from === ANY ? [tag + 1] : [tag + 1, keyOf(from, tag)];
}

/** Every key but 0 under which a receive may ask for a message. */
export function keysOf(from: number, tag: number): number[] {
  return from === ANY ? [tag + 1] : [tag + 1, keyOf(from, tag), keyOf(from, ANY)];
}
