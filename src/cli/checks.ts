// What `doctor` looks at. A check that throws has failed.
import { randomBytes } from 'node:crypto';
import { existsSync, readdirSync } from 'node:fs';
import { addon } from '../addon/addon.js';
import { addonPath } from '../addon/loader.js';
import { messageOf } from '../base/errors.js';
import { resolveOptions } from '../base/options.js';
import { detectLauncher } from '../group/bootstrap/launcher.js';
import { createRuntime, type PeerInfo, type RuntimeOptions } from '../index.js';
import { Credentials } from '../net/tls/credentials.js';
import { isPolled, loadUcx, RDMA_DEVICES, transportsFor, type Ucx } from '../net/ucx/library.js';
import { lockedMemoryLimit } from '../net/ucx/locked-memory.js';
import { freeShmBytes, SPARE_SHM_BYTES } from '../net/ucx/posix.js';
import { startEcho } from './echo.js';
import { describeTransport } from './perf-report.js';

export interface Finding {
  status: 'ok' | 'warn' | 'fail';
  detail: string;
  fix?: string;
}

const SHM_BYTES_PER_PEER = 4 << 20;
const DESCRIPTORS_PER_SHM_PEER = 8;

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
  const { tls } = resolveOptions({});
  if (tls) new Credentials(tls);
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

async function checkRdma(): Promise<Finding> {
  const devices = existsSync(RDMA_DEVICES) ? readdirSync(RDMA_DEVICES).join(', ') : '';
  if (!devices) return ok('no device, so other hosts are reached over TCP');
  if (!ucx || transportsFor('rdma', ucx).length === 0) {
    return warning(
      `UCX cannot use ${devices}`,
      'apt install libucx0 ibverbs-providers; in a container, add --device=/dev/infiniband',
    );
  }
  const limit = lockedMemoryLimit();
  const unlimit = 'ulimit -l unlimited; in a container, --ulimit memlock=-1';
  const info = await connectOverRdma(transportsFor('rdma', ucx));
  if (info.transport === 'tcp') {
    const fix =
      limit === Infinity ? 'check the port with ibv_devinfo, and UCX_NET_DEVICES and UCX_IB_GID_INDEX' : unlimit;
    return warning(`${devices}, but RDMA fails: ${info.passedOver[1].reason}`, fix);
  }
  const polled = ucx.resources.some(isPolled) ? '; it has no wake-up events, so an idle link is polled each ms' : '';
  const detail = `${devices}: two runtimes connected over ${describeTransport(info)}${polled}`;
  return limit === Infinity
    ? ok(detail)
    : warning(`${detail}, but locked memory is limited to ${limit / 1024} KiB`, unlimit);
}

async function connectOverRdma(transports: string[]): Promise<PeerInfo> {
  const options: RuntimeOptions = { transport: 'auto', tls: false, ucx: { TLS: transports.join(',') } };
  const runtimes = [await createRuntime(options), await createRuntime(options)];
  try {
    return (await runtimes[0].connect((await runtimes[1].listen()).address)).info();
  } finally {
    for (const runtime of runtimes) runtime.destroy();
  }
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
  // A service's certificate is seldom for 127.0.0.1.
  const runtime = await createRuntime({ tls: false });
  const echo = await startEcho([], { RINGLANE_TLS: 'false' });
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
    return transport === 'shm' ? ok(detail) : warning(detail, `shared memory is faster, but ${passedOver[0].reason}`);
  } finally {
    runtime.destroy();
    echo.stop();
  }
}

/** The reasons that depend on the other end show only in a connection to it. */
export async function checkPeer(address: string): Promise<Finding> {
  const runtime = await createRuntime();
  try {
    const info = (await runtime.connect(address)).info();
    const detail = `${info.remoteAddress} is reached over ${describeTransport(info)}`;
    const reasons = info.passedOver.map(({ transport, reason }) => `not ${transport}: ${reason}`).join('. ');
    if (info.transport === 'tcp') return warning(detail, reasons);
    return ok(reasons ? `${detail}; ${reasons}` : detail);
  } finally {
    await runtime.close();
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
