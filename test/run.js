// Runs each test file in a process of its own, two at a time. Arguments select files by a part of their path.
//   TEST_NAME=a|b             only tests whose name has one of these texts
//   TEST_MODES=a,b            only these of the modes in support/suite.js
//   TEST_NODE=path            another node for the tests, and for the processes that they start
//   TEST_PYTHON=path          another Python than Debian's, with numpy
//   TEST_SEED=n               only this schedule, of those in memory
//   TEST_DEADLINE_MS=n        another deadline for each test
//   TEST_FILE_DEADLINE_MS=n   and for each file
//   SOAK=1                    the long rounds
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { stripVTControlCharacters } from 'node:util';

// Each test has a deadline of its own. This one is for a file whose thread is stuck in a blocking call.
const FILE_DEADLINE_MS = Number(
  process.env.TEST_FILE_DEADLINE_MS ?? (process.env.SOAK || process.env.TEST_DEADLINE_MS ? 120 : 10) * 60_000,
);
/** These take every core, and would starve a neighbour that counts on its heartbeats. They run last. */
const HEAVY = ['group/scale.test.js', 'native/races.test.js'];
/** These start first, so that neither lane is left with a long file at the end. */
const LONG = /^(fault\/(peers|cuts)|peer\/|runtime\/tuning|group\/operations|package\/)/;
/** The files in rdma/ need the modes of a fabric, which scripts/test-rdma gives. */
const ON_FABRIC = /_verbs/.test(process.env.TEST_MODES ?? '');

const here = new URL('.', import.meta.url);
const filters = process.argv.slice(2);
const files = readdirSync(here, { recursive: true })
  .filter((file) => file.endsWith('.test.js') && (filters.length === 0 || filters.some((part) => file.includes(part))))
  .filter((file) => ON_FABRIC || !file.startsWith('rdma/'))
  .filter((file) => filters.includes('platforms/') || !file.startsWith('platforms/'))
  .sort((a, b) => LONG.test(b) - LONG.test(a) || a.localeCompare(b));

let passed = 0;
let failed = 0;

/** A sanitizer writes to `reports`, so that it is heard even from a process whose end no test looks at. */
function environment(file, reports) {
  const { TEST_PRELOAD, ASAN_OPTIONS } = process.env;
  return {
    ...process.env,
    ...(TEST_PRELOAD && { LD_PRELOAD: TEST_PRELOAD, ASAN_OPTIONS: `${ASAN_OPTIONS}:log_path=${reports}/report` }),
    UCX_NET_DEVICES: ON_FABRIC ? 'rxe0:1' : 'lo',
    // On Intel's processors UCX copies with an instruction of its own, which no sanitizer sees.
    ...(TEST_PRELOAD && { UCX_BUILTIN_MEMCPY_MIN: 'inf' }),
    // Each of the many processes would spend a tenth of a second on these certificates, which only installs need.
    ...(!file.startsWith('package/') && { NODE_EXTRA_CA_CERTS: undefined }),
  };
}

async function runFile(file) {
  const start = Date.now();
  const reports = mkdtempSync(`${tmpdir()}/ringlane-reports-`);
  // Some tests change user.
  chmodSync(reports, 0o1777);
  const child = spawn(process.env.TEST_NODE ?? process.execPath, [file], {
    cwd: here,
    stdio: ['ignore', 'pipe', 'pipe'],
    timeout: FILE_DEADLINE_MS,
    killSignal: 'SIGKILL',
    env: environment(file, reports),
  });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => (output += chunk));
  const [code, signal] = await once(child, 'close');
  const findings = readdirSync(reports)
    .map((name) => readFileSync(`${reports}/${name}`, 'utf8'))
    .filter((report) => /SUMMARY|runtime error/.test(report));
  rmSync(reports, { recursive: true });
  const count = (label) => Number(new RegExp(`${label}: +(\\d+)`).exec(stripVTControlCharacters(output))?.[1] ?? 0);
  const sound = code === 0 && output.includes('Total') && findings.length === 0;
  const failures = Math.max(count('Total') - count('Passed'), sound ? 0 : 1);
  passed += count('Passed');
  failed += failures;
  if (failures > 0)
    console.log([output, ...findings.slice(0, 3).map((text) => `FAIL ${text}`), `exit: ${signal ?? code}`].join('\n'));
  const seconds = ((Date.now() - start) / 1000).toFixed(1);
  console.log(`${failures > 0 ? 'FAIL' : 'ok  '} ${file}: ${count('Passed')} in ${seconds} s`);
}

async function lane(queue) {
  while (queue.length > 0) await runFile(queue.shift());
}

for (const heavy of [false, true]) {
  const queue = files.filter((file) => HEAVY.includes(file) === heavy);
  await Promise.all([lane(queue), lane(queue)]);
}
if (passed + failed === 0) {
  console.log('FAIL no test has that path and that name');
  failed = 1;
}
console.log(`${passed} passed, ${failed} failed`);
process.exitCode = failed > 0 ? 1 : 0;
