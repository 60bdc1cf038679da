import { randomBytes } from 'node:crypto';
import { existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { hostname, tmpdir } from 'node:os';
import { detectLauncher } from '../../dist/src/group/bootstrap/launcher.js';
import { fileNameOf } from '../../dist/src/group/bootstrap/rendezvous.js';
import { assert, assertPattern, MiB, pattern, range, until } from '../support/kit.js';
import { mixture } from '../support/mixture.js';
import { makeHosts, partition } from '../support/network.js';
import { CLI, ROOT } from '../support/processes.js';
import { runRanks } from '../support/ranks.js';
import { run, test } from '../support/suite.js';

const JOB = [process.execPath, `${ROOT}test/support/job.js`];
const ANSWER = 'size 3, sum 6, over shm\n';

/** Launchers listen on every interface, so each runs on a host of its own. */
async function assertLaunches(t, host, argv, env) {
  const HOME = t.directory();
  assert.equal(await t.run([...host.prefix, ...argv, ...JOB], { env: { HOME, ...env } }), ANSWER);
  assert.deepEqual(readdirSync(`${HOME}/.ringlane`), []);
}

const MPIRUN = 'mpirun.openmpi --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo'.split(' ');

test("a job needs no options under Open MPI's mpirun, whatever other launchers have left in the environment", async (t) => {
  const [host] = await makeHosts(t, 1);
  const stale = { RANK: 0, WORLD_SIZE: 1, TORCHELASTIC_RUN_ID: 'old', RINGLANE_RANK: 0, RINGLANE_SIZE: 1 };
  for (const env of [{}, stale]) await assertLaunches(t, host, [...MPIRUN, '-n', '3'], env);
  const inner = [...host.prefix, ...MPIRUN, '-n', '1', process.execPath, CLI, 'run', '-n', '3', JOB[1]];
  assert.equal(await t.run(inner), `[0] ${ANSWER}`);
});

test('nor under Hydra', async (t) => {
  const [host] = await makeHosts(t, 1);
  await assertLaunches(t, host, 'mpiexec.hydra -iface lo -hosts localhost -n 3'.split(' '));
});

test("nor under Slurm's srun", async (t) => {
  const [host] = await makeHosts(t, 1);
  // Slurm's settings cannot hold a path with a space.
  const state = mkdtempSync(`${tmpdir()}/ringlane-slurm-`);
  t.cleanup(() => rmSync(state, { recursive: true }));
  const node = hostname().split('.')[0];
  const settings = [
    `ClusterName=test SlurmctldHost=${node}(127.0.0.1) SlurmUser=root AuthInfo=socket=${state}/munge`,
    'ProctrackType=proctrack/linuxproc TaskPlugin=task/none SlurmdParameters=config_overrides MpiDefault=none',
    `StateSaveLocation=${state} SlurmdSpoolDir=${state} SlurmctldPidFile=${state}/c.pid SlurmdPidFile=${state}/d.pid`,
  ].flatMap((line) => line.split(' '));
  const nodes = [`NodeName=${node} NodeAddr=127.0.0.1 CPUs=4`, `PartitionName=all Nodes=${node} Default=YES`];
  const env = { SLURM_CONF: `${state}/slurm.conf` };
  writeFileSync(env.SLURM_CONF, `${[...settings, ...nodes].join('\n')}\n`);
  writeFileSync(`${state}/key`, randomBytes(64), { mode: 0o600 });
  // No plugin here uses control groups, but slurmd would try to detect them, and this host's /sys has none.
  writeFileSync(`${state}/cgroup.conf`, 'CgroupPlugin=cgroup/v1\n');
  const files = ['key', 'pid', 'seed'].map((name) => `--${name}-file=${state}/${name}`);
  t.start([...host.prefix, 'munged', '--foreground', '--force', `--socket=${state}/munge`, ...files]);
  await until(() => existsSync(`${state}/munge`));
  for (const daemon of ['slurmctld', 'slurmd']) t.start([...host.prefix, daemon, '-D'], { env, detached: true });
  const nodeState = () => t.run([...host.prefix, 'sinfo', '-h', '-o', '%t'], { env }).catch(() => '');
  await until(async () => (await nodeState()) === 'idle\n');
  for (const mpi of ['none', 'pmi2']) await assertLaunches(t, host, ['srun', `--mpi=${mpi}`, '-n', '3'], env);
});

test("nor under torchrun's variables, which win over those of the allocation around them", async (t) => {
  const allocation = { SLURM_PROCID: '0', SLURM_STEP_NUM_TASKS: '1', SLURM_JOB_ID: '7' };
  const job = { ...allocation, HOME: t.directory(), WORLD_SIZE: 3, LOCAL_WORLD_SIZE: 3, TORCHELASTIC_RUN_ID: '../a b' };
  // Each node's agent counts its own restarts.
  const ranks = range(3).map((RANK) => t.run(JOB, { env: { ...job, RANK, TORCHELASTIC_RESTART_COUNT: RANK } }));
  assert.deepEqual(await Promise.all(ranks), [ANSWER, '', '']);
});

test('jobs on two hosts that share a home never meet, though their launchers give them one name', async (t) => {
  const [hosts, HOME] = [await makeHosts(t, 2), t.directory()];
  const torchrun = { WORLD_SIZE: 2, TORCHELASTIC_RUN_ID: 'none', MASTER_ADDR: '127.0.0.1', MASTER_PORT: 29500 };
  const mpirun = { OMPI_COMM_WORLD_SIZE: 2, OMPI_COMM_WORLD_LOCAL_SIZE: 2, PMIX_NAMESPACE: '1' };
  for (const [variable, job] of [
    ['RANK', { ...torchrun, LOCAL_WORLD_SIZE: 2 }],
    ['RANK', { ...torchrun, LOCAL_WORLD_SIZE: 1, RINGLANE_HOST: '127.0.0.1' }],
    ['OMPI_COMM_WORLD_RANK', mpirun],
  ]) {
    const start = (rank) =>
      hosts.map(({ prefix }) => t.run([...prefix, ...JOB], { env: { ...job, HOME, [variable]: rank } }));
    const roots = start(0);
    await until(() => existsSync(`${HOME}/.ringlane`) && readdirSync(`${HOME}/.ringlane`).length === 2);
    await Promise.all(start(1));
    assert.deepEqual(await Promise.all(roots), Array(2).fill('size 2, sum 3, over shm\n'));
  }
});

test('nor do jobs whose names differ only in what a file name cannot hold', () => {
  const names = ['a/b', 'a:b', 'a_b', '実験一', '実験二', `${'x'.repeat(300)}1`, `${'x'.repeat(300)}2`];
  assert.equal(new Set(names.map(fileNameOf)).size, names.length);
});

test('the innermost launcher wins where that can be known, and else the error names both', () => {
  const slurm = { SLURM_PROCID: '1', SLURM_STEP_NUM_TASKS: '2', SLURM_JOB_ID: '7', SLURM_STEP_ID: '3' };
  const pmi = { PMI_RANK: '1', PMI_SIZE: '2' };
  const torch = { RANK: '0', WORLD_SIZE: '4' };
  const ompi = { OMPI_COMM_WORLD_RANK: '2', OMPI_COMM_WORLD_SIZE: '3', OMPI_COMM_WORLD_LOCAL_SIZE: '3' };
  const detect = (env, ...above) => {
    const { launcher, job } = detectLauncher(env, true, () => above.map((each) => ({ words: ['sh'], env: each })));
    return [launcher, job];
  };
  assert.deepEqual(detect({ ...slurm, ...pmi }), ['Slurm', '7-3']);
  assert.deepEqual(detect({ ...slurm, ...torch }, slurm), ['torchrun', undefined]);
  assert.deepEqual(detect({ ...slurm, ...ompi }, { ...slurm, ...ompi }, ompi), ['Slurm', '7-3']);
  assert.deepEqual(detect({ ...slurm, ...ompi }), ['Open MPI', undefined]);
  assert.throws(() => detect({ ...slurm, ...torch }), /SLURM_PROCID=1.*RANK=0 and WORLD_SIZE=4/);
  assert.throws(() => detect({ ...ompi, ...torch }, { ...ompi, ...torch }), /Open MPI's.*torchrun's/);
  assert.equal(
    detectLauncher({ ...ompi, ...torch, RINGLANE_RANK: '0', RINGLANE_SIZE: '2' }, true, () => []).outranksOurs,
    false,
  );

  // Intel MPI's proxy has no --control-port, and two of its jobs may share an allocation.
  const proxy = () => [{ words: ['/opt/intel/bin/hydra_pmi_proxy', '--usize', '-1'], env: slurm }];
  const intel = { ...slurm, ...pmi, MPI_LOCALNRANKS: '2' };
  assert.equal(detectLauncher({ ...intel, I_MPI_HYDRA_UUID: 'one' }, true, proxy).job, 'one');
  assert.equal(detectLauncher(intel, true, proxy).job, undefined);
});

const spread = async ({ group }) => {
  const { rank, size } = group;
  const turned = await group.alltoall(range(size).map((to) => pattern(MiB, rank * size + to)));
  for (const from of range(size)) assertPattern(turned[from], MiB, from * size + rank);
  assert.deepEqual(await group.allreduce(new Int32Array(MiB).fill(rank), 'sum'), new Int32Array(MiB).fill(15));
  const { links, relayedRanks } = group.stats();
  return range(size).map(
    (other) =>
      links.find((link) => link.rank === other)?.transport ?? (relayedRanks.includes(other) ? 'relay' : 'self'),
  );
};

test('a job spans three hosts, with shared memory within each, and the relay where two cannot meet', async (t) => {
  const hosts = await makeHosts(t, 3);
  const options = {
    hosts: range(6).map((rank) => hosts[rank >> 1]),
    join: { root: `${hosts[0].address}:7000`, host: undefined },
    options: { secret: 's', connectTimeout: 3000 },
  };
  const paths = (cut) =>
    range(6).map((a) =>
      range(6).map((b) => (a === b ? 'self' : a >> 1 === b >> 1 ? 'shm' : cut && a > 1 && b > 1 ? 'relay' : 'tcp')),
    );
  assert.deepEqual(await runRanks(t, 6, spread, options), paths(false));
  await partition(t, hosts[1], hosts[2]);
  assert.deepEqual(await runRanks(t, 6, spread, options), paths(true));
});

test('uneven hosts each have one leader, who alone talks to the others in an allreduce', async (t) => {
  const hosts = await makeHosts(t, 3);
  const body = `async (context) => {
    const { group } = context;
    const crossed = () => group.stats().links.reduce((sum, link) => sum + (link.transport === 'tcp' ? link.bytesSent : 0), 0);
    await group.allreduce(new Float64Array(MiB / 8), 'sum');
    const spoke = crossed() > MiB / 2;
    const local = await group.split({ color: 'host' });
    assert.deepEqual([local.rank, local.size], [group.localRank, group.localSize]);
    const reversed = await group.split({ color: 0, key: -group.rank });
    await (${mixture})({ ...context, group: reversed });
    return [await (${mixture})(context), spoke, (await local.allgather(String(group.rank))).join('')];
  }`;
  const options = {
    hosts: [0, 1, 0, 2, 1, 0, 0].map((index) => hosts[index]),
    join: { root: `${hosts[0].address}:7000`, host: undefined },
    options: { secret: 's' },
    arg: { seed: 8, count: 30 },
  };
  const locals = ['0256', '14', '0256', '3', '14', '0256', '0256'];
  assert.deepEqual(
    await runRanks(t, 7, body, options),
    locals.map((local, rank) => [[0, 1, 3], [0, 1, 3].includes(rank), local]),
  );
});

test("ranks reach each other where a host's name maps to 127.0.1.1, and where they listen on a wildcard", async (t) => {
  const directory = t.directory();
  const hosts = (await makeHosts(t, 2)).map((host, index, [first]) => {
    const table = `${directory}/hosts-${index}`;
    writeFileSync(table, `127.0.0.1 localhost\n127.0.1.1 node${index}\n${index ? `${first.address} node0\n` : ''}`);
    const script = 'hostname "$0" && mount --bind "$1" /etc/hosts && shift && exec "$@"';
    return { ...host, prefix: [...host.prefix, 'unshare', '--uts', 'sh', '-c', script, `node${index}`, table] };
  });
  const body = async ({ runtime, arg: joins }) => {
    const paths = [];
    for (const options of joins) {
      const group = await runtime.join(options);
      // The higher rank dials in one group, and the lower in the next, so that each address is tried.
      for (const other of range(4)) {
        const sends = paths.length % 2 ? other > group.rank : other < group.rank;
        if (other !== group.rank) await (sends ? group.send(other, '') : group.recv({ from: other }));
      }
      paths.push(group.stats().links.length);
      await group.close();
    }
    return paths;
  };
  const named = { root: 'node0:7000' };
  const joins = [
    named,
    {},
    { host: '0.0.0.0' },
    { host: '::' },
    { ...named, host: '0.0.0.0' },
    { ...named, host: '::' },
  ].flatMap((join) => [join, join]);
  const options = {
    hosts: [0, 0, 1, 1].map((index) => hosts[index]),
    join: { host: undefined },
    options: { secret: 's' },
    arg: joins,
  };
  assert.deepEqual(await runRanks(t, 4, body, options), Array(4).fill(joins.map(() => 3)));
});

run();
