// npm run bench -- [--quick] [--rounds N] [--out DIRECTORY] [suite ...]
import { mkdirSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus, release } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { choice, integer, readText } from '../src/base/values.js';
import { loadUcx } from '../src/net/ucx/library.js';
import { chartOf, headlineChart } from './chart.js';
import { casesTable, targetsTable } from './report.js';
import { type Outcome, partOf, runSuite, type Suite } from './suite.js';
import { collectives, solver } from './suites/collectives.js';
import { frames, loans } from './suites/frames.js';
import { crowded, firstCall, idle, latency, paced } from './suites/latency.js';
import { options } from './suites/options.js';
import { sick, stalled } from './suites/production.js';
import { python } from './suites/python.js';
import { regions, words } from './suites/remote.js';
import { fanOut, items, typed } from './suites/services.js';
import { footprint, sidecar } from './suites/sharing.js';
import { busy, handoff } from './suites/thread.js';
import { bandwidth, calls, pages, rate, streams } from './suites/throughput.js';
import { tlsBandwidth, tlsLatency } from './suites/tls.js';
import { spawning, speedUp, task, tasks, weight } from './suites/workers.js';

const SUITES: Record<string, Suite> = {
  ...{ latency, 'first-call': firstCall, paced, crowded, idle, footprint, sidecar, busy },
  ...{ rate, pages, bandwidth, streams, calls, typed, items, 'fan-out': fanOut },
  ...{ tasks, task, 'speed-up': speedUp, spawning, weight },
  ...{ loans, frames, words, regions, python },
  ...{ 'tls-latency': tlsLatency, 'tls-bandwidth': tlsBandwidth, sick, stalled },
  ...{ collectives, solver, handoff, options },
};

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    quick: { type: 'boolean' },
    rounds: { type: 'string' },
    out: { type: 'string', default: 'bench-results' },
  },
});
const rounds = readText('--rounds', integer(1, 100), values.rounds ?? (values.quick ? '3' : '5'));
const names = positionals.map((name) => readText('a suite', choice(...Object.keys(SUITES)), name));
const machine = {
  cpu: cpus()[0].model,
  cores: availableParallelism(),
  linux: release(),
  node: process.versions.node,
  ucx: loadUcx({}).version,
};
console.log(`${JSON.stringify(machine)}\nEach figure is the median of its rounds, with the least and the most.`);

mkdirSync(values.out, { recursive: true });
const outcomes: Record<string, Outcome> = {};
for (const name of names.length > 0 ? names : Object.keys(SUITES)) {
  let suite = values.quick ? partOf(SUITES[name], SUITES[name].headline ?? []) : SUITES[name];
  if (Object.keys(suite.cases).length === 0) continue;
  const count = values.rounds ? rounds : Math.min(rounds, suite.mostRounds ?? rounds);
  console.log(`\n### ${suite.title} (${name}, ${count} rounds)\n`);
  for (const [row, obstacle] of Object.entries(suite.obstacles ?? {})) {
    const reason = obstacle();
    if (!reason) continue;
    console.log(`${row} is left out: ${reason}.\n`);
    const others = Object.keys(suite.cases).filter((other) => other !== row);
    suite = partOf(suite, others);
  }
  const outcome = await runSuite(suite, count);
  console.log(casesTable(outcome));
  if (outcome.targets.length > 0) console.log(targetsTable(outcome.targets));
  outcomes[name] = outcome;
  writeFileSync(join(values.out, `${name}.svg`), chartOf(outcome));
  writeFileSync(join(values.out, 'results.json'), JSON.stringify({ machine, rounds, outcomes }, undefined, 2));
}
const headline = headlineChart(Object.values(outcomes));
if (headline) writeFileSync(join(values.out, 'headline.svg'), headline);
