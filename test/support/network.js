// Hosts in network namespaces of the test's own, on a bridge that is in one too. It needs root.
import { randomBytes } from 'node:crypto';
import { range } from './kit.js';

/** Resolves to each host's address, and the command that runs a program there. */
export async function makeHosts(t, count) {
  const stem = `ringlane-${randomBytes(4).toString('hex')}`;
  const ip = (line) => t.run(['ip', ...line.split(' ')]);
  for (const name of ['hub', ...range(count)]) {
    await ip(`netns add ${stem}-${name}`);
    t.cleanup(() => ip(`netns delete ${stem}-${name}`));
  }
  await ip(`-n ${stem}-hub link add hub up type bridge`);
  const hosts = [];
  for (const index of range(count)) {
    const [name, address] = [`${stem}-${index}`, `10.77.0.${index + 1}`];
    await ip(`-n ${stem}-hub link add port${index} up master hub type veth peer name eth0 netns ${name}`);
    await ip(`-n ${name} address add ${address}/24 dev eth0`);
    for (const device of ['lo', 'eth0']) await ip(`-n ${name} link set ${device} up`);
    hosts.push({ address, prefix: ['ip', 'netns', 'exec', name], env: { UCX_NET_DEVICES: undefined } });
  }
  return hosts;
}

/** Applies an nftables rule to all that comes to a host. */
export function filter(t, host, rule) {
  const rules = `add table ip test; add chain ip test in { type filter hook input priority 0; }; add rule ip test in ${rule}`;
  return t.run([...host.prefix, 'nft', rules]);
}

/** Makes a host drop, in silence, all that comes from another. */
export function partition(t, host, other) {
  return filter(t, host, `ip saddr ${other.address} drop`);
}

/** Ends the host's part in every partition. */
export function heal(t, host) {
  return t.run([...host.prefix, 'nft', 'flush ruleset']);
}
