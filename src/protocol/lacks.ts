// What another implementation, such as Python's, may do without. Its offer lists these, and docs/wire-format.md says what follows.
import { RinglaneError } from '../base/errors.js';

/** All of them, which is what Python lacks. */
export const LACKS = [
  'heartbeats',
  'encryption',
  'topics',
  'streams',
  'remote memory',
  'streamed input',
  'clones',
] as const;
export type Lack = (typeof LACKS)[number];

const EXPLAINED: Partial<Record<Lack, string>> = {
  streams: 'byte streams; use callStream',
  clones: "the default codec; give the service codec: 'json'",
};

/** The error for using it, if the peer lacks it. */
export function lackOf(
  lack: Lack,
  { lacks, remoteAddress }: { readonly lacks?: readonly Lack[] | undefined; readonly remoteAddress: string },
): RinglaneError | undefined {
  if (!lacks?.includes(lack)) return undefined;
  return new RinglaneError('ERR_UNSUPPORTED', `the peer at ${remoteAddress} lacks ${EXPLAINED[lack] ?? lack}`);
}
