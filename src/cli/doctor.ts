// A check that throws has failed.
import { randomBytes } from 'node:crypto';
import { existsSync, readdirSync } from 'node:fs';
import { addon } from '../addon/addon.js';
import { addonPath } from '../addon/loader.js';
import { messageOf } from '../base/errors.js';
import { resolveOptions } from '../base/options.js';
import { detectLauncher } from '../group/bootstrap/launcher.js';
import { createRuntime, type PeerInfo } from '../index.js';
import { Credentials } from '../net/tls/credentials.js';
import { isPolled, loadUcx, RDMA_DEVICES, transportsFor, type Ucx } from '../net/ucx/library.js';
import { lockedMemoryLimit } from '../net/ucx/locked-memory.js';
import { freeShmBytes, posixBarrier, posixShortage } from '../net/ucx/posix.js';
import { parseFlags, type Subcommand } from './command.js';
import { startEcho } from './echo.js';
import { describeTransport, whyNot } from './perf-report.js';

interface Finding {
  status: 'ok' | 'warn' | 'fail';
  detail: string;
  fix?: string;
}

const DESCRIPTORS_PER_PEER = { shm: 2, 'ucx-shm': 7 };

let ucx: Ucx | undefined;

const ok = (detail: string): Finding => ({ status: 'ok', detail });
const warning = (detail: string, fix: string): Finding => ({ status: 'warn', detail, fix });
const failure = (error: unknown): Finding => ({ status: 'fail', detail: messageOf(error) });

/** What the settings ask for between two processes of this host. */
function wanted(): 'shm' | 'ucx-shm' {
  const { transport, assist } = resolveOptions({});
  return transport === 'ucx' || !assist ? 'ucx-shm' : 'shm';
}

function lack(detail: string, fix: string): Finding {
  return wanted() === 'shm' ? ok(`${detail} (shm does not need it)`) : warning(detail, fix);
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
  if (resolveOptions({}).transport === 'tcp') return ok('not loaded: the transport is tcp');
  try {
    ucx = loadUcx({});
  } catch (error) {
    const detail = messageOf(error);
    if (detail.includes('headers'))
      return lack(detail, 'apt install libucx-dev && npm rebuild ringlane --build-from-source');
    return lack(detail, 'apt install libucx0, or set RINGLANE_UCX_LIBRARY to its libucp.so.0');
  }
  return ok(`${ucx.version} at ${ucx.path}, with ${ucx.resources.join(', ')}`);
}

async function checkRdma(): Promise<Finding> {
  const devices = existsSync(RDMA_DEVICES) ? readdirSync(RDMA_DEVICES).join(', ') : '';
  if (!devices) return ok('no device, so other hosts are reached over TCP');
  if (resolveOptions({}).transport === 'tcp') return warning(`${devices} is not used`, 'unset RINGLANE_TRANSPORT');
  const install = 'apt install libucx0 ibverbs-providers; in a container, add --device=/dev/infiniband';
  if (!ucx || transportsFor('rdma', ucx).length === 0) return warning(`UCX cannot use ${devices}`, install);
  const limit = lockedMemoryLimit();
  const unlimit = 'ulimit -l unlimited; in a container, --ulimit memlock=-1';
  const info = await connectOverRdma();
  if (info.transport !== 'ucx-net') {
    const port = 'check the port with ibv_devinfo, and UCX_NET_DEVICES and UCX_IB_GID_INDEX';
    return warning(`${devices}, but RDMA fails: ${whyNot('ucx-net', info)}`, limit === Infinity ? port : unlimit);
  }
  const polled = ucx.resources.some(isPolled) ? '; it has no wake-up events, so an idle link is polled each ms' : '';
  const detail = `${devices}: two runtimes connected over ${describeTransport(info)}${polled}`;
  if (limit === Infinity) return ok(detail);
  return warning(`${detail}, but locked memory is limited to ${limit / 1024} KiB`, unlimit);
}

async function connectOverRdma(): Promise<PeerInfo> {
  const options = { transport: 'auto', tls: false, maxShmPeers: 0 } as const;
  const runtimes = [await createRuntime(options), await createRuntime(options)];
  try {
    return (await runtimes[0].connect((await runtimes[1].listen()).address)).info();
  } finally {
    for (const runtime of runtimes) runtime.destroy();
  }
}

function checkShm(): Finding {
  const problem = posixBarrier() || posixShortage();
  if (!problem) return ok(`${Math.floor(freeShmBytes() / 2 ** 20)} MiB free, which only ucx-shm uses`);
  const fix = 'mount -o remount,rw,size=1G /dev/shm; in Docker, --shm-size=1g; in Kubernetes, an emptyDir in Memory';
  return lack(`ucx-shm cannot work: ${problem}`, fix);
}

function checkDescriptors(): Finding {
  const limit = addon().descriptorLimit();
  const { maxPeers, maxShmPeers, transport } = resolveOptions({});
  const sharing = transport === 'tcp' ? 0 : Math.min(maxPeers, maxShmPeers);
  const needed = maxPeers - sharing + sharing * DESCRIPTORS_PER_PEER[wanted()];
  if (limit >= needed) return ok(`the limit is ${limit}`);
  const fix = 'ulimit -n 65536; in Docker, --ulimit nofile=65536';
  return warning(`the limit is ${limit}, and ${maxPeers} peers (maxPeers) need ${needed}`, fix);
}

function checkLauncher(): Finding {
  const { env } = process;
  const own = { launcher: 'RINGLANE_RANK', rank: 'RINGLANE_RANK', size: 'RINGLANE_SIZE' };
  const launch = env.RINGLANE_RANK ? own : detectLauncher();
  if (!launch) return ok("none; groups need 'ringlane run', srun, mpirun, torchrun or RINGLANE_RANK");
  return ok(`${launch.launcher}: rank ${env[launch.rank]} of ${env[launch.size]}`);
}

async function selfTest(): Promise<Finding> {
  // A service's certificate is seldom for 127.0.0.1.
  const runtime = await createRuntime({ tls: false });
  const echo = await startEcho([], { RINGLANE_TLS: 'false' });
  try {
    const peer = await runtime.connect(echo.address);
    const info = peer.info();
    for (const size of [64, 1 << 20]) {
      const data = randomBytes(Math.min(size, info.maxMessageSize));
      await peer.send(data);
      const answer = await peer.recv({ signal: AbortSignal.timeout(10_000) });
      if (!answer.data.equals(data)) throw new Error(`a message of ${data.length} bytes came back changed`);
    }
    const detail = `two processes exchanged messages over ${info.transport}`;
    const best = wanted();
    return info.transport === best ? ok(detail) : warning(detail, `${best} is faster, but ${whyNot(best, info)}`);
  } finally {
    runtime.destroy();
    echo.stop();
  }
}

/** The reasons that depend on the other end show only in a connection to it. */
async function checkPeer(address: string): Promise<Finding> {
  const runtime = await createRuntime();
  try {
    const info = (await runtime.connect(address)).info();
    const detail = `${info.remoteAddress} is reached over ${describeTransport(info)}`;
    const reasons = info.passedOver.map(({ transport, reason }) => `not ${transport}: ${reason}`).join('. ');
    if (info.transport === 'tcp' || info.transport === 'unix') return warning(detail, reasons);
    return ok(reasons ? `${detail}; ${reasons}` : detail);
  } finally {
    await runtime.close();
  }
}

const CHECKS: Record<string, () => Finding | Promise<Finding>> = {
  addon: checkAddon,
  variables: checkVariables,
  ucx: checkUcx,
  rdma: checkRdma,
  '/dev/shm': checkShm,
  descriptors: checkDescriptors,
  launcher: checkLauncher,
  'self-test': selfTest,
};

export const doctor: Subcommand = {
  help: `Usage: ringlane doctor [--connect ADDRESS] [--json]

Reports the addon, UCX, RDMA devices, /dev/shm, limits and the launcher, and runs a self-test between two
processes. Each warning comes with its fix. Only ucx-shm and RDMA need UCX, and only ucx-shm needs /dev/shm.
The exit code is 1 if ringlane does not work here, and else 0.

  --connect ADDRESS   Also connect to a listener (host:port or unix:PATH), and say why each faster transport was not used
  --json              Print one JSON object`,

  async main(args: string[]): Promise<number> {
    const { json, connect } = parseFlags(args, { json: { type: 'boolean' }, connect: { type: 'string' } });
    const checks: typeof CHECKS = typeof connect === 'string' ? { ...CHECKS, peer: () => checkPeer(connect) } : CHECKS;
    const findings: (Finding & { check: string })[] = [];
    for (const [check, look] of Object.entries(checks)) {
      const finding = await Promise.resolve().then(look).catch(failure);
      findings.push({ check, ...finding });
      if (!json) console.log(`${finding.status.padEnd(6)}${check.padEnd(13)}${finding.detail}`);
      if (!json && finding.fix) console.log(`${'fix: '.padStart(24)}${finding.fix}`);
      // Nothing else can be checked without the addon, or with settings that are refused.
      if (finding.status === 'fail') break;
    }
    const works = findings.every(({ status }) => status !== 'fail');
    if (json) console.log(JSON.stringify({ ok: works, findings }, undefined, 2));
    return works ? 0 : 1;
  },
};
