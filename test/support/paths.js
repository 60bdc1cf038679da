const COUNTERS = ['eagerBytes', 'rendezvousBytes', 'copiedBytes', 'registrations'];

/** Resolves to how much this end's counters of paths grow during `action`. */
export async function pathsOf(peer, action) {
  const before = peer.stats();
  await action();
  await peer.flush();
  const after = peer.stats();
  return Object.fromEntries(COUNTERS.map((name) => [name, after[name] - before[name]]));
}
