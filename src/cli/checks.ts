// What `doctor` looks at. A check that throws has failed.
import { randomBytes } from 'node:crypto';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { messageOf } from '../base/errors.js';
import { resolveOptions } from '../base/options.js';
import { detectLauncher } from '../group/bootstrap/launcher.js';
import { createRuntime } from '../index.js';
import { addon, addonPath } from '../ring/addon.js';
import { freeShmBytes, SPARE_SHM_BYTES } from '../transport/setup/host.js';
import { loadUcx, transportsFor, type Ucx } from '../transport/setup/ucx.js';
import { startEcho } from './echo.js';

export interface Finding {
  status: 'ok' | 'warn' | 'fail';
  detail: string;
  fix?: string;
}

const SHM_BYTES_PER_PEER = 4 << 20;
const DESCRIPTORS_PER_SHM_PEER = 8;
const RDMA_DEVICES = '/sys/class/infiniband';

let ucx: Ucx | undefined;

function ok(detail: string): Finding {
  return { status: 'ok', detail };
}

function warning(detail: string, fix: string): Finding {
  return { status: 'warn', detail, fix };
}

function checkAddon(): Finding {
  addon();
  return ok(`${addonPath()}, on Node ${process.versions.node} (${process.arch})`);
}

function checkVariables(): Finding {
  resolveOptions({});
  // Names only: one of them may be the secret.
  const names = Object.keys(process.env).filter((name) => /^(RINGLANE|UCX)_/.test(name));
  return ok(names.length > 0 ? names.sort().join(', ') : 'no RINGLANE_ or UCX_ variable is set');
}

function checkUcx(): Finding {
  if (resolveOptions({}).transport === 'tcp')
    return warning('not loaded: the transport is tcp', 'unset RINGLANE_TRANSPORT');
  try {
    ucx = loadUcx({});
  } catch (error) {
    const detail = messageOf(error);
    const rebuild = 'apt install libucx-dev && npm rebuild ringlane --build-from-source';
    return warning(
      detail,
      detail.includes('headers') ? rebuild : 'apt install libucx0, or set RINGLANE_UCX_LIBRARY to its libucp.so.0',
    );
  }
  return ok(`${ucx.version} at ${ucx.path}, with ${ucx.resources.join(', ')}`);
}

function checkRdma(): Finding {
  const devices = existsSync(RDMA_DEVICES) ? readdirSync(RDMA_DEVICES).join(', ') : '';
  if (!devices) return ok('no device, so other hosts are reached over TCP');
  if (!ucx || transportsFor('rdma', ucx).length === 0) {
    return warning(
      `UCX cannot use ${devices}`,
      'apt install libucx0 ibverbs-providers; in a container, add --device=/dev/infiniband',
    );
  }
  if (!/^Max locked memory +unlimited/m.test(readFileSync('/proc/self/limits', 'utf8'))) {
    return warning(
      `${devices}, but locked memory is limited`,
      'ulimit -l unlimited; in a container, --ulimit memlock=-1',
    );
  }
  return ok(devices);
}

function checkShm(): Finding {
  const free = existsSync('/dev/shm') ? freeShmBytes() : 0;
  const peers = Math.max(0, Math.floor((free - SPARE_SHM_BYTES) / SHM_BYTES_PER_PEER));
  const detail = `${Math.floor(free / 2 ** 20)} MiB free`;
  if (peers >= resolveOptions({}).maxShmPeers) return ok(detail);
  return warning(
    `${detail}, which is enough for about ${peers} shared-memory links; the rest will use TCP`,
    'mount -o remount,size=1G /dev/shm; in Docker, --shm-size=1g; in Kubernetes, an emptyDir with medium: Memory',
  );
}

function checkDescriptors(): Finding {
  const limit = addon().descriptorLimit();
  const { maxPeers, maxShmPeers } = resolveOptions({});
  const needed = maxPeers + maxShmPeers * DESCRIPTORS_PER_SHM_PEER;
  if (limit >= needed) return ok(`the limit is ${limit}`);
  return warning(
    `the limit is ${limit}, and ${maxPeers} peers (maxPeers) need ${needed}`,
    'ulimit -n 65536; in Docker, --ulimit nofile=65536',
  );
}

function checkLauncher(): Finding {
  const { env } = process;
  const own = env.RINGLANE_RANK
    ? { launcher: 'RINGLANE_RANK', rank: 'RINGLANE_RANK', size: 'RINGLANE_SIZE' }
    : undefined;
  const launch = own ?? detectLauncher();
  if (!launch) return ok("none; groups need 'ringlane run', srun, mpirun, torchrun or RINGLANE_RANK");
  return ok(`${launch.launcher}: rank ${env[launch.rank]} of ${env[launch.size]}`);
}

async function selfTest(): Promise<Finding> {
  const runtime = await createRuntime();
  const echo = await startEcho([]);
  try {
    const peer = await runtime.connect(echo.address);
    const { transport, passedOver, maxMessageSize } = peer.info();
    for (const size of [64, 1 << 20]) {
      const data = randomBytes(Math.min(size, maxMessageSize));
      await peer.send(data);
      const answer = await peer.recv({ signal: AbortSignal.timeout(10_000) });
      if (!answer.data.equals(data)) throw new Error(`a message of ${data.length} bytes came back changed`);
    }
    const detail = `two processes exchanged messages over ${transport}`;
    return transport === 'ucx-shm'
      ? ok(detail)
      : warning(detail, `shared memory is faster, but ${passedOver[0].reason}`);
  } finally {
    runtime.destroy();
    echo.stop();
  }
}

export const CHECKS: Record<string, () => Finding | Promise<Finding>> = {
  addon: checkAddon,
  variables: checkVariables,
  ucx: checkUcx,
  rdma: checkRdma,
  '/dev/shm': checkShm,
  descriptors: checkDescriptors,
  launcher: checkLauncher,
  'self-test': selfTest,
};
