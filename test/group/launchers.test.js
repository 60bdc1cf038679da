import { randomBytes } from 'node:crypto';
import { existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { hostname, tmpdir } from 'node:os';
import { detectLauncher } from '../../dist/src/group/bootstrap/launcher.js';
import { assert, assertPattern, MiB, pattern, range, until } from '../support/kit.js';
import { makeHosts, partition } from '../support/network.js';
import { ROOT } from '../support/processes.js';
import { runRanks } from '../support/ranks.js';
import { run, test } from '../support/suite.js';

const JOB = [process.execPath, `${ROOT}test/support/job.js`];
const ANSWER = 'size 3, sum 6, over ucx-shm\n';

/** Launchers listen on every interface, so each runs on a host of its own. */
async function assertLaunches(t, host, argv, env) {
  const HOME = t.directory();
  assert.equal(await t.run([...host.prefix, ...argv, ...JOB], { env: { HOME, ...env } }), ANSWER);
  assert.deepEqual(readdirSync(`${HOME}/.ringlane`), []);
}

test("a job needs no options under Open MPI's mpirun", async (t) => {
  const [host] = await makeHosts(t, 1);
  await assertLaunches(
    t,
    host,
    'mpirun.openmpi --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo -n 3'.split(' '),
  );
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
  await assertLaunches(t, host, ['srun', '-n', '3'], env);
});

test("nor under torchrun's variables, which win over those of the allocation around them", async (t) => {
  const allocation = { SLURM_PROCID: '0', SLURM_STEP_NUM_TASKS: '1', SLURM_JOB_ID: '7' };
  const job = { ...allocation, HOME: t.directory(), WORLD_SIZE: 3, LOCAL_WORLD_SIZE: 3, TORCHELASTIC_RUN_ID: '../a b' };
  assert.deepEqual(await Promise.all(range(3).map((RANK) => t.run(JOB, { env: { ...job, RANK } }))), [ANSWER, '', '']);
  assert.equal(detectLauncher({ ...allocation, PMI_RANK: '1', PMI_SIZE: '2' }).launcher, 'Hydra');
  assert.equal(detectLauncher(allocation).launcher, 'Slurm');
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
      range(6).map((b) => (a === b ? 'self' : a >> 1 === b >> 1 ? 'ucx-shm' : cut && a > 1 && b > 1 ? 'relay' : 'tcp')),
    );
  assert.deepEqual(await runRanks(t, 6, spread, options), paths(false));
  await partition(t, hosts[1], hosts[2]);
  assert.deepEqual(await runRanks(t, 6, spread, options), paths(true));
});

run();
