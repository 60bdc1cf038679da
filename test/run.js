// Runs each test file in a process of its own. Arguments select files by a part of their path.
//   TEST_NAME=text   only tests whose name has this text
//   TEST_DEADLINE_MS=n   another deadline for each test
//   SOAK=1           the long rounds of the fault suite
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { stripVTControlCharacters } from 'node:util';

// Each test has a deadline of its own. This one is for a file whose thread is stuck in a blocking call.
const FILE_DEADLINE_MS = (process.env.SOAK ? 120 : 20) * 60_000;
const here = new URL('.', import.meta.url);
const filters = process.argv.slice(2);
const files = readdirSync(here, { recursive: true })
  .filter((file) => file.endsWith('.test.js') && (filters.length === 0 || filters.some((part) => file.includes(part))))
  .sort();

let passed = 0;
let failed = files.length === 0 ? 1 : 0;
for (const file of files) {
  const start = Date.now();
  const child = spawn(process.execPath, ['--expose-gc', file], {
    cwd: here,
    stdio: ['ignore', 'pipe', 'pipe'],
    timeout: FILE_DEADLINE_MS,
    killSignal: 'SIGKILL',
    // Each of the many processes would spend a tenth of a second on the certificates, and none uses TLS.
    env: { ...process.env, UCX_NET_DEVICES: 'lo', NODE_EXTRA_CA_CERTS: undefined },
  });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => (output += chunk));
  const [code, signal] = await once(child, 'close');
  const count = (label) => Number(new RegExp(`${label}: +(\\d+)`).exec(stripVTControlCharacters(output))?.[1] ?? 0);
  const failures = Math.max(count('Total') - count('Passed'), code === 0 && output.includes('Total') ? 0 : 1);
  passed += count('Passed');
  failed += failures;
  if (failures > 0) console.log(`${output}\nexit: ${signal ?? code}`);
  console.log(
    `${failures > 0 ? 'FAIL' : 'ok  '} ${file}: ${count('Passed')} in ${((Date.now() - start) / 1000).toFixed(1)} s`,
  );
}
console.log(`${passed} passed, ${failed} failed`);
process.exitCode = failed > 0 ? 1 : 0;
