// These need micromamba, so they run only when their folder is named.
import { cpSync, rmSync } from 'node:fs';
import { Authority } from '../support/certificates.js';
import { assert, assertPattern, echo, MiB, pattern } from '../support/kit.js';
import { ROOT } from '../support/processes.js';
import { run, test } from '../support/suite.js';

const SLOW = 600_000;

test(
  "both prebuilds need nothing but glibc 2.28, and this host's works",
  async (t) => {
    t.cleanup(() => rmSync(`${ROOT}prebuilds`, { recursive: true }));
    await t.run([`${ROOT}scripts/release`, '--build']);
    for (const [arch, machine] of Object.entries({ x64: 'X86-64', arm64: 'AArch64' })) {
      const elf = await t.run(['readelf', '-hdV', `${ROOT}prebuilds/linux-${arch}/ringlane.glibc.node`]);
      assert.ok(elf.includes(machine));
      const versions = Array.from(elf.matchAll(/Name: (\S+)/g), ([, name]) =>
        Number(/^GLIBC_2\.(\d+)/.exec(name)?.[1]),
      );
      assert.ok(versions.length > 0 && versions.every((minor) => minor <= 28), String(versions));
      assert.doesNotMatch(elf, /RPATH|RUNPATH|libstdc|libgcc|libuc[pst]|libssl/);
    }
    const env = { RINGLANE_PREBUILD: t.directory() };
    cpSync(`${ROOT}prebuilds`, `${env.RINGLANE_PREBUILD}/prebuilds`, { recursive: true });
    const tls = new Authority().issue();
    for (const [wanted, transport] of Object.entries({ auto: 'shm', tcp: 'tcp' })) {
      const { peer } = await t.pair(echo, { options: { tls, transport: wanted }, transport, env });
      await peer.send(pattern(MiB));
      assertPattern((await peer.recv()).data, MiB);
    }
  },
  SLOW,
);

test(
  'Bun and Deno get an error that names them',
  async (t) => {
    const prefix = `${ROOT}.cache/runtimes`;
    await t.run(['bash', '-c', 'source scripts/setup; conda_environment "$1" bun deno', 'bash', prefix], { cwd: ROOT });
    const script = `import { createRuntime } from './dist/lib/index.cjs';
      await createRuntime().catch((error) => console.log(error.code, error.message))`;
    const env = { DENO_NO_UPDATE_CHECK: '1', DO_NOT_TRACK: '1', HOME: t.directory() };
    for (const [name, command, ...flags] of [
      ['Bun', 'bun', '--no-install', '--eval'],
      ['Deno', 'deno', 'eval', '--no-lock'],
    ]) {
      const said = await t.run([`${prefix}/bin/${command}`, ...flags, script], { cwd: ROOT, env });
      assert.match(said, new RegExp(`^ERR_RUNTIME_FAILED ringlane runs only on Node.js, and this is ${name}`));
    }
  },
  SLOW,
);

run();
