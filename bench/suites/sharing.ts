// What sharing memory costs: across users and namespaces, and for each peer.
import { spawnSync } from 'node:child_process';
import { chownSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { type Case, type Load, pathOf, ringlane, trial } from '../cases.js';
import { ratio, type Suite, type Target } from '../suite.js';
import { LARGE, TRIP, UCX } from './measures.js';

const UID = 54321;
const AS_SIDECAR = [
  ...['unshare', '--pid', '--kill-child', '--mount-proc', '--ipc', '--mount', '--net'],
  ...['sh', '-c', 'ip link set lo up && exec "$@"', 'sh'],
  ...['setpriv', `--reuid=${UID}`, `--regid=${UID}`, '--clear-groups'],
];
const EQUALS = 'Between equals';
const SIDECAR = 'An isolated sidecar';

function threeFigures(terms: Partial<Load>): Case {
  return async () => {
    const { p50 } = await ringlane({ ...TRIP, ...terms })();
    const { perSecond } = await ringlane({ scenario: 'flood', bytes: 64, ...terms })();
    const { gigabytes } = await ringlane({ ...LARGE, ...terms }, 'promises')();
    return { p50, perSecond, gigabytes };
  };
}

async function withSidecar(): ReturnType<Case> {
  const folder = mkdtempSync(join(tmpdir(), 'ringlane-bench-'));
  try {
    chownSync(folder, UID, UID);
    return await threeFigures({ sidecar: { prefix: AS_SIDECAR, uid: UID, address: `unix:${folder}/socket` } })();
  } finally {
    rmSync(folder, { recursive: true });
  }
}

function canIsolate(): boolean {
  const [command, ...args] = [...AS_SIDECAR, process.execPath, pathOf('trials/trial.js')];
  return process.geteuid?.() === 0 && spawnSync(command, args).status === 0;
}

export const sidecar: Suite = {
  title: 'shm to another user, in its own PID, IPC, mount and network namespaces',
  columns: { p50: '64 B round trip p50, µs', perSecond: '64 B messages a second', gigabytes: '1 MiB: GB/s' },
  cases: { [EQUALS]: threeFigures({}), [SIDECAR]: withSidecar },
  obstacles: {
    [SIDECAR]: () =>
      canIsolate() ? '' : 'it needs root, with namespaces, and a Node and a build that any user can read',
  },
  targets: [
    { goal: "A sidecar's round trip, over that between equals", ratio: ratio('p50', SIDECAR, EQUALS), atMost: 1.1 },
    { goal: "Rate between equals, over a sidecar's", ratio: ratio('perSecond', EQUALS, SIDECAR), atMost: 1.1 },
    { goal: "1 MiB between equals, over a sidecar's", ratio: ratio('gigabytes', EQUALS, SIDECAR), atMost: 1.1 },
  ],
};

/** The highest of these figures of one case. */
function bound(goal: string, name: string, figures: string[], atMost: number): Target {
  return {
    goal,
    ratio: { cases: [name], of: (round) => Math.max(...figures.map((each) => round[name][each])) },
    atMost,
  };
}

const THOUSAND = 'shm, 1,000 peers';
const FEW_FILES = ['prlimit', '--nofile=4096'];

export const footprint: Suite = {
  title: 'Each idle peer, under ulimit -n 4096',
  mostRounds: 3,
  columns: {
    listenerKiB: 'Resident KiB, listener',
    diallerKiB: 'Resident KiB, dialler',
    listenerFiles: 'Descriptors, listener',
    diallerFiles: 'Descriptors, dialler',
  },
  cases: {
    [THOUSAND]: trial('footprint', { peers: 1000 }, FEW_FILES),
    'ucx-shm, 100 peers': trial('footprint', { peers: 100, options: UCX }, FEW_FILES),
  },
  targets: [
    bound('An idle shm peer: resident KiB at either end', THOUSAND, ['listenerKiB', 'diallerKiB'], 256),
    bound('An idle shm peer: descriptors at either end', THOUSAND, ['listenerFiles', 'diallerFiles'], 3),
  ],
};
