import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { test as uvu } from 'uvu';
import { assert, awaited, createRuntime } from './kit.js';
import { Child, Process } from './processes.js';

export const SOAK = Boolean(process.env.SOAK);
/** AddressSanitizer keeps freed memory in quarantine, so the resident size then says nothing about leaks. */
export const SANITIZED = Boolean(process.env.ASAN_OPTIONS);
const DEADLINE_MS = Number(process.env.TEST_DEADLINE_MS ?? (SOAK ? 1_800_000 : 60_000));

const TRANSPORTS = {
  'ucx-shm': { transport: 'ucx' },
  'ucx-net': { transport: 'ucx', ucx: { TLS: 'tcp' } },
  tcp: { transport: 'tcp' },
};
/** A mode's name is its transport, and then `+` with assist or `-` without. */
const ALL_MODES = Object.entries(TRANSPORTS).flatMap(([transport, options]) =>
  [true, false].map((assist) => ({
    name: transport + (assist ? '+' : '-'),
    transport,
    options: { ...options, assist },
  })),
);
const MODES = (process.env.TEST_MODES?.split(',') ?? ALL_MODES.map(({ name }) => name)).map(
  (wanted) => ALL_MODES.find(({ name }) => name === wanted) ?? assert.fail(`TEST_MODES has no mode '${wanted}'`),
);
const DEFAULT_MODE = { transport: 'ucx-shm', options: {} };

/** What a test starts through this is ended when the test is. */
class Context {
  #cleanups = [];
  #reports = [];

  constructor({ transport, options }) {
    this.transport = transport;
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
    return { peer, child };
  }

  /** `options` are for both ends, and `here` and `there` for one. */
  async pair(run, { options, here, there, ...rest } = {}) {
    const runtime = await this.runtime({ ...options, ...here });
    const listener = await runtime.listen();
    return {
      runtime,
      listener,
      ...(await this.visitor(listener, run, { ...rest, options: { ...options, ...there } })),
    };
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
  if (!name.includes(process.env.TEST_NAME ?? '')) return;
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
  register(name, body, DEFAULT_MODE, deadline);
}

/** Runs over each transport, with assist on and off. */
export function testEachMode(name, body, deadline = DEADLINE_MS) {
  for (const mode of MODES)
    register(`${name} [${mode.transport}, assist ${mode.options.assist}]`, body, mode, deadline);
}

/** Runs over each transport, for behaviour that does not depend on which thread steps the engine. */
export function testEachTransport(name, body, deadline = DEADLINE_MS) {
  for (const transport of new Set(MODES.map((mode) => mode.transport)))
    register(`${name} [${transport}]`, body, { transport, options: TRANSPORTS[transport] }, deadline);
}

export function run() {
  // A test that timed out may have left a loop running.
  uvu.after(() => void setTimeout(() => process.exit(1), 5000).unref());
  uvu.run();
}
