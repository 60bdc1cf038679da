// The ways to start a trial, and to get its sample.
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import type { RuntimeOptions } from 'ringlane';
import type { Spec } from './contenders/contender.js';
import type { Sample } from './trials/trial.js';

export type Case = () => Promise<Sample>;
export type Load = Pick<Spec, 'scenario' | 'bytes'> & Partial<Spec>;

export const MILLISECONDS = 600;

export function pathOf(file: string): string {
  return fileURLToPath(new URL(file, import.meta.url));
}

export async function execute([command, ...args]: string[]): Promise<string> {
  const env = { ...process.env, UCX_NET_DEVICES: 'lo' };
  return (await promisify(execFile)(command, args, { env, timeout: 120_000 })).stdout;
}

/** The sample is the command's last JSON object. */
export async function sampleOf(argv: string[]): Promise<Sample> {
  const output = await execute(argv);
  return JSON.parse(output.slice(output.lastIndexOf('{')));
}

/** Runs a command with a network of its own, which has only loopback: some peers listen on every interface. */
export function isolated(argv: string[]): string[] {
  return ['unshare', '--map-root-user', '--net', 'sh', '-c', 'ip link set lo up && exec "$@"', 'sh', ...argv];
}

export function trial(name: string, parameters: object, prefix: string[] = []): Case {
  const argv = [...prefix, process.execPath, pathOf(`trials/${name}.js`), JSON.stringify(parameters)];
  return () => sampleOf(name === 'perftest' ? isolated(argv) : argv);
}

/** The same load in C, through shared memory and nothing else. */
export function limit({ scenario, bytes }: Load): Case {
  return async () => {
    const program = pathOf('limits');
    await execute(['cc', '-O3', '-o', program, pathOf('../../bench/limits.c')]);
    return sampleOf([program, scenario === 'flood' ? 'ring' : 'ping-pong', String(bytes), String(MILLISECONDS)]);
  };
}

export function pair(load: Load, contender: string, variant?: string): Case {
  return trial('pair', { milliseconds: MILLISECONDS, ...load, contender, variant });
}

export function ringlane(load: Load, variant?: string, options?: RuntimeOptions): Case {
  return pair({ ...load, options }, 'ringlane', variant);
}

/** Batching by hand applies to a flood of small messages. */
function isBatchable({ scenario, bytes }: Load): boolean {
  return scenario === 'flood' && bytes < 65536;
}

/** What a Node service would otherwise use. The receiver owns each message, and may keep it. */
export function nodePeers(load: Load): Record<string, Case> {
  return {
    'Unix socket': pair(load, 'net', 'unix'),
    'TCP socket': pair(load, 'net', 'tcp'),
    ...(isBatchable(load) && {
      'Unix socket, batched': pair(load, 'net', 'unix-batched'),
      'TCP socket, batched': pair(load, 'net', 'tcp-batched'),
    }),
    'zeromq.js': pair(load, 'zeromq'),
  };
}

/** The sockets at their fastest, for a receiver that is done with each message when its callback returns. */
export function borrowingSockets(load: Load): Record<string, Case> {
  const batched = isBatchable(load) ? '-batched' : '';
  return {
    'Unix socket, borrowed': pair(load, 'net', `unix-borrowed${batched}`),
    'TCP socket, borrowed': pair(load, 'net', `tcp-borrowed${batched}`),
  };
}
