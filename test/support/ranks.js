import { range } from './kit.js';

/**
 * Starts a job by plain variables. Each rank joins, and then calls `body` with `group` and `runtime`. A body that changes
 * an `internal` module needs `patched`.
 */
export function startRanks(
  t,
  size,
  body,
  { options, join, arg, hosts, patched, ranks = range(size), directory = t.directory() } = {},
) {
  const source = `async (context) => {
    ${patched ? "await internal('index');" : ''}
    const runtime = await createRuntime(context.arg.options);
    const group = await runtime.join(context.arg.join);
    return (${body})({ ...context, runtime, group, arg: context.arg.arg });
  }`;
  return ranks.map((rank, index) =>
    t.child(source, {
      arg: {
        options: { ...t.options, ...options },
        join: { host: '127.0.0.1', ...(join?.call ? join(rank, index) : join) },
        arg,
      },
      prefix: hosts?.[rank].prefix,
      env: { ...hosts?.[rank].env, RINGLANE_RANK: rank, RINGLANE_SIZE: size, RINGLANE_RENDEZVOUS_DIR: directory },
    }),
  );
}

/** Resolves to what each rank returned, once all have ended well and in silence. */
export async function runRanks(t, size, body, options) {
  const children = startRanks(t, size, body, options);
  const results = await Promise.all(children.map((child) => child.result));
  for (const child of children) {
    await child.succeeded();
    if (child.stderr) throw new Error('a rank wrote to stderr');
  }
  return results;
}
