// Builds bench/iceoryx.c, and runs it beside its daemon. That has fixed names in /tmp and /dev/shm, so both get their own.
import { writeFileSync } from 'node:fs';
import { execute, pathOf, sampleOf } from '../cases.js';
import { parameters, report } from './trial.js';

const { subscribers, bytes, answerBytes, milliseconds } = parameters<Record<string, number>>();
const pools = [...new Set([answerBytes, bytes])].map((size) => `[[segment.mempool]]\nsize = ${size}\ncount = 16\n`);
const SCRIPT = `mount -t tmpfs none /tmp && mount -t tmpfs none /dev/shm || exit
iox-roudi --log-level off --config-file iceoryx.toml > /dev/null &
sleep 1
./iceoryx "$@"`;

// The new /tmp may hide this folder's path.
process.chdir(pathOf('.'));
writeFileSync('iceoryx.toml', `[general]\nversion = 1\n[[segment]]\n${pools.join('')}`);
const headers = (await execute(['sh', '-c', 'echo /usr/include/iceoryx/v*'])).trim();
const source = pathOf('../../bench/iceoryx.c');
await execute(['cc', '-O3', '-D_GNU_SOURCE', `-I${headers}`, '-o', 'iceoryx', source, '-liceoryx_binding_c']);
// With a PID namespace, the daemon ends when the program does.
const alone = ['unshare', '--map-root-user', '--mount-proc', '--pid', '--fork', 'sh', '-c', SCRIPT, 'sh'];
report(await sampleOf([...alone, ...[subscribers, bytes, answerBytes, milliseconds].map(String)]));
