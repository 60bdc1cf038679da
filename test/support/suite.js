// Most tests run the bundle in real processes, in each of the modes here: over every transport and TLS, with assist on
// and off. test/host puts the bundle in odd applications and hosts, as other users and in other namespaces.
//
// test/model needs no processes. It runs two connections against each other in memory, under seeded schedules of cuts,
// delays, aborts and closes, and a job's coordinators under deaths. The seed moves the clock too, so TEST_SEED repeats
// a failure. It also checks the two SPIN models for lost wake-ups, two owners and reused memory, and checks that they
// fail when a safeguard is taken out. test/native runs two engines under ThreadSanitizer.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { test as uvu } from 'uvu';
import { Authority } from './certificates.js';
import { assert, awaited, createRuntime } from './kit.js';
import { Child, Process } from './processes.js';

export const SOAK = Boolean(process.env.SOAK);
/** AddressSanitizer keeps freed memory in quarantine, so the resident size then says nothing about leaks. */
export const SANITIZED = Boolean(process.env.ASAN_OPTIONS);
const DEADLINE_MS = Number(process.env.TEST_DEADLINE_MS ?? (SOAK ? 1_800_000 : 60_000));

let credentials;
const TRANSPORTS = {
  shm: {},
  'ucx-shm': { transport: 'ucx' },
  unix: { assist: false, ucx: { TLS: 'tcp' } },
  'ucx-net': { transport: 'ucx', ucx: { TLS: 'tcp' }, maxShmPeers: 0 },
  tcp: { transport: 'tcp' },
  get tls() {
    credentials ??= new Authority().issue();
    return { transport: 'tcp', tls: { ...credentials, servername: 'localhost' } };
  },
};
/** These need the device that scripts/soft-roce gives, and its machine is slow. `rc` wires up over `ud`. */
export const SLOW = { connectTimeout: 120_000, peerTimeout: 300_000, closeTimeout: 120_000 };
export const FABRICS = {
  rc_verbs: { ...SLOW, maxShmPeers: 0, ucx: { TLS: 'rc_verbs,ud_verbs' } },
  ud_verbs: { ...SLOW, maxShmPeers: 0, ucx: { TLS: 'ud_verbs' } },
};

/** A mode's name is its transport or fabric, and then `+` with assist or `-` without. */
function modeNamed(name) {
  const [, way, sign] = /^(.*)([+-])$/.exec(name) ?? [];
  const options = TRANSPORTS[way] ?? FABRICS[way] ?? assert.fail(`TEST_MODES has no mode '${name}'`);
  const fabric = way in FABRICS ? way : undefined;
  const transport = fabric ? 'ucx-net' : way === 'tls' ? 'tcp' : way;
  return { way, fabric, transport, options: { ...options, assist: sign === '+' } };
}

/** Rings need assist, and without a path only its absence leads to a Unix socket. */
const EVERY_MODE = 'shm+,ucx-shm+,ucx-shm-,unix-,ucx-net+,ucx-net-,tcp+,tcp-,tls+,tls-';
const MODES = (process.env.TEST_MODES ?? EVERY_MODE).split(',').map(modeNamed);
/** A run over fabrics leaves out the tests that take no mode. */
const OVER_FABRICS = MODES.some(({ fabric }) => fabric);
const DEFAULT_MODE = { transport: 'shm', options: {} };

/** What a test starts through this is ended when the test is. */
class Context {
  #cleanups = [];
  #reports = [];

  constructor({ transport, fabric, options }) {
    this.fabric = fabric;
    this.transport = transport;
    this.sharesMemory = ['shm', 'ucx-shm', 'unix'].includes(transport);
    this.options = options;
  }

  cleanup(action) {
    this.#cleanups.push(action);
  }

  onFailure(report) {
    this.#reports.push(report);
  }

  directory() {
    const path = mkdtempSync(join(tmpdir(), 'ringlane test '));
    this.cleanup(() => rmSync(path, { recursive: true, force: true }));
    return path;
  }

  async runtime(options) {
    const runtime = await createRuntime({ ...this.options, ...options });
    this.cleanup(() => runtime.destroy());
    return runtime;
  }

  start(argv, options) {
    return new Process(this, argv, options);
  }

  /** Resolves to a command's output, if it succeeds. */
  run(argv, options) {
    return this.start(argv, options).succeeded();
  }

  child(run, options) {
    return new Child(this, run, options);
  }

  /** Connects a child to a listener, and checks the transport at both ends. `run` gets `peer` and `runtime`. */
  async visitor(listener, run, { options, transport = this.transport, ...rest } = {}) {
    const child = this.child(run, {
      ...rest,
      connect: { address: listener.address, options: { ...this.options, ...options } },
    });
    const [peer, theirs] = await Promise.all([listener.accept(), child.heard()]);
    assert.deepEqual([peer.transport, theirs], [transport, transport], JSON.stringify(peer.info()));
    if (transport === this.transport) this.assertLane(peer);
    return { peer, child };
  }

  assertLane(peer) {
    const { lanes, oneSided, tls } = peer.info();
    if (this.transport === 'ucx-shm') assert.deepEqual(lanes, ['posix/memory']);
    if (this.options.tls) assert.equal(tls.protocol, 'TLSv1.3');
    if (this.fabric) assert.deepEqual([lanes, oneSided], [[`${this.fabric}/rxe0:1`], this.fabric === 'rc_verbs']);
  }

  /** `options` are for both ends, and `here` and `there` for one. */
  async pair(run, { options, here, there, ...rest } = {}) {
    const runtime = await this.runtime({ ...options, ...here });
    const listener = await runtime.listen();
    // Without assist, the progress thread carries the messages.
    if (this.transport === 'shm' && [options, here, there].some((each) => each?.assist === false))
      rest.transport ??= 'ucx-shm';
    return {
      runtime,
      listener,
      ...(await this.visitor(listener, run, { ...rest, options: { ...options, ...there } })),
    };
  }

  /** Two runtimes in this process, for what needs no other. `peer` is connected to `runtime`. */
  async local(options) {
    const [runtime, near] = [await this.runtime(options), await this.runtime(options)];
    const listener = await runtime.listen();
    const [peer, far] = await Promise.all([near.connect(listener.address), listener.accept()]);
    assert.equal(peer.transport, this.transport);
    return { runtime, near, listener, peer, far };
  }

  async finish(error) {
    if (error instanceof Error)
      error.message += this.#reports.map((report) => (report() ? `\n${report()}` : '')).join('');
    for (const action of this.#cleanups.reverse()) await action();
    // A destroyed runtime announces the end of its peers a moment later, which must not be in the next test.
    await setImmediate();
  }
}

function register(name, body, mode, deadline) {
  if (!(process.env.TEST_NAME ?? '').split('|').some((part) => name.includes(part))) return;
  uvu(name, async () => {
    const context = new Context(mode);
    awaited.clear();
    let timer;
    const late = new Promise((_, reject) => {
      const problem = () => [`it took over ${deadline} ms`, ...awaited].join(', waiting until ');
      timer = setTimeout(() => reject(new Error(problem())), deadline);
    });
    try {
      await Promise.race([body(context), late]);
      await context.finish();
    } catch (error) {
      await context.finish(error);
      throw error;
    } finally {
      clearTimeout(timer);
    }
  });
}

export function test(name, body, deadline = DEADLINE_MS) {
  if (!OVER_FABRICS) register(name, body, DEFAULT_MODE, deadline);
}

/** For what needs one fabric in particular. It runs if any of the modes has that. */
export function testOver(fabric, name, body, deadline = DEADLINE_MS) {
  const mode = MODES.find((each) => each.fabric === fabric);
  if (mode) register(`${name} [${fabric}]`, body, mode, deadline);
}

/** Runs over each transport, with assist on and off. */
export function testEachMode(name, body, deadline = DEADLINE_MS) {
  for (const mode of MODES) register(`${name} [${mode.way}, assist ${mode.options.assist}]`, body, mode, deadline);
}

/** Runs over each transport, for behaviour that does not depend on which thread steps the engine. */
export function testEachTransport(name, body, deadline = DEADLINE_MS) {
  for (const way of new Set(MODES.map((mode) => mode.way)))
    register(`${name} [${way}]`, body, { ...modeNamed(`${way}+`), options: TRANSPORTS[way] ?? FABRICS[way] }, deadline);
}

export function run() {
  // A test that timed out may have left a loop running.
  uvu.after(() => void setTimeout(() => process.exit(1), 5000).unref());
  uvu.run();
}
