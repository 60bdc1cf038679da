// Where this process is, as far as /proc says. Nothing that shares memory depends on it.
import { createHash } from 'node:crypto';
import { readFileSync, readlinkSync } from 'node:fs';
import { hostname } from 'node:os';
import { unlessItThrows } from './errors.js';

export function digest(facts: unknown): string {
  return createHash('sha256').update(JSON.stringify(facts)).digest('hex').slice(0, 16);
}

/** The same for the processes of one running kernel that have these namespaces in common. Without /proc it is ''. */
export function namespaceId(...kinds: string[]): string {
  const facts = (): unknown[] => [
    readFileSync('/proc/sys/kernel/random/boot_id', 'utf8'),
    kinds.map((kind) => readlinkSync(`/proc/self/ns/${kind}`)),
  ];
  return unlessItThrows(() => digest(facts())) ?? '';
}

/** The same for the processes that share a loopback address. Clones of a running machine differ only by their names. */
export function loopbackName(): string {
  return digest([hostname(), namespaceId('net')]);
}
