import { OPTION_KINDS } from '../base/options.js';
import { entryPath } from '../base/package.js';
import { integer, listOf, milliseconds, readText, size, type ValueKind } from '../base/values.js';
import { createRuntime, type Runtime, type RuntimeOptions } from '../index.js';
import { type Command, type Flags, parseFlags, UsageError } from './command.js';
import { serve, startEcho } from './echo.js';
import { launch } from './launch.js';
import { measureCollectives } from './perf-collectives.js';
import { measureBorrowed, measureMessages } from './perf-messages.js';
import { measureRemote } from './perf-remote.js';
import { Report } from './perf-report.js';

const HELP = `Usage: ringlane perf [options]

Measures round trips, message rate and bandwidth between two processes, for messages that their receiver owns and
for those that it borrows; then remote memory, and collectives.

  --listen ADDRESS     Be the far end, for a --connect elsewhere. Beyond loopback, set RINGLANE_SECRET on both,
                       or RINGLANE_TLS_KEY, RINGLANE_TLS_CERT and RINGLANE_TLS_CA
  --connect ADDRESS    Measure messages and remote memory against a --listen, and start no second process here
  --join               Measure collectives as one rank of a job that a launcher has started
  --sizes LIST         Message sizes (default 64,1KiB,4KiB,64KiB,1MiB,16MiB)
  --ranks N            Ranks to start for the collectives, or 0 for none (default 4)
  --duration MS        Time for each figure (default 300)
  --json               Print one JSON object at the end

Runtime options: --transport auto|ucx|tcp, --threads N, --ring-size SIZE, --assist true|false,
--spin-micros N, --cpus LIST, --window SIZE, --max-message-size SIZE`;

const TUNING = {
  transport: 'transport',
  threads: 'threads',
  'ring-size': 'ringSize',
  assist: 'assist',
  'spin-micros': 'spinMicros',
  cpus: 'cpus',
  window: 'window',
  'max-message-size': 'maxMessageSize',
} as const;

class Perf {
  private readonly report: Report;
  private readonly sizes: number[];
  private readonly ranks: number;
  private readonly duration: number;
  /** The runtime's options, and the flags that give them to another process. */
  readonly options: Record<string, unknown> = {};
  private readonly tuning: string[] = [];

  constructor(private readonly flags: Flags) {
    if ([flags.listen, flags.connect, flags.join].filter((mode) => mode !== undefined).length > 1) {
      throw new UsageError('--listen, --connect and --join exclude each other');
    }
    this.report = new Report(flags.json === true);
    this.sizes = this.read('sizes', listOf(size('0B', '4GiB'))) ?? [64, 1 << 10, 4 << 10, 64 << 10, 1 << 20, 16 << 20];
    this.ranks = this.read('ranks', integer(0, 1024)) ?? 4;
    this.duration = this.read('duration', milliseconds(1)) ?? 300;
    for (const [flag, name] of Object.entries(TUNING)) {
      this.options[name] = this.read<unknown>(flag, OPTION_KINDS[name]);
      if (flags[flag] !== undefined) this.tuning.push(`--${flag}=${flags[flag]}`);
    }
  }

  async run(runtime: Runtime): Promise<number> {
    const { listen, connect, join } = this.flags;
    if (typeof listen === 'string') return this.listen(runtime, listen);
    if (join) return this.join(runtime);
    const echo = typeof connect === 'string' ? { address: connect, stop(): void {} } : await startEcho(this.tuning);
    try {
      const peer = await runtime.connect(echo.address);
      this.report.startMessages(peer.info());
      // V8 takes about a second to compile the hot paths, which would all be charged to the first row.
      await measureMessages(runtime, peer, Math.min(64, ...this.sizes), 2 * this.duration);
      for (const bytes of this.sizes)
        this.report.addMessages(await measureMessages(runtime, peer, bytes, this.duration));
      this.report.startBorrowed();
      await measureBorrowed(peer, Math.min(64, ...this.sizes), this.duration);
      for (const bytes of this.sizes) this.report.addMessages(await measureBorrowed(peer, bytes, this.duration));
      this.report.startRemote();
      for await (const row of measureRemote(runtime, peer, this.sizes, this.duration)) this.report.addRemote(row);
      await peer.close();
    } finally {
      echo.stop();
    }
    const code = connect === undefined && this.ranks > 0 ? await this.launchRanks() : 0;
    this.report.finish();
    return code;
  }

  private async listen(runtime: Runtime, address: string): Promise<number> {
    const listener = await runtime.listen(address);
    console.log(`listening on ${listener.address}`);
    if (process.send) process.once('disconnect', () => runtime.destroy()).send?.(listener.address);
    await serve(runtime, listener);
    return 0;
  }

  private async join(runtime: Runtime): Promise<number> {
    const group = await runtime.join();
    const speaks = group.rank === 0;
    if (speaks && !this.flags.rows) this.report.startCollectives(group.size);
    for await (const row of measureCollectives(group, this.duration)) {
      if (speaks && this.flags.rows) console.log(JSON.stringify(row));
      else if (speaks) this.report.addCollective(row);
    }
    await group.close();
    if (speaks) this.report.finish();
    return 0;
  }

  /** `--rows` is how the ranks that this process starts report to it. */
  private launchRanks(): Promise<number> {
    this.report.startCollectives(this.ranks);
    const args = [entryPath('cli.js'), 'perf', '--join', '--rows', `--duration=${this.duration}`, ...this.tuning];
    return launch(this.ranks, args, {
      onLine: (line) => this.report.addCollective(JSON.parse(line.slice('[0] '.length))),
    });
  }

  private read<T>(flag: string, kind: ValueKind<T>): T | undefined {
    const given = this.flags[flag];
    return typeof given === 'string' ? readText(`--${flag}`, kind, given) : undefined;
  }
}

export const perf: Command = {
  help: HELP,

  async main(args: string[]): Promise<number> {
    const valued = ['listen', 'connect', 'sizes', 'ranks', 'duration', ...Object.keys(TUNING)];
    const flags = parseFlags(args, {
      ...Object.fromEntries(valued.map((name) => [name, { type: 'string' }])),
      ...Object.fromEntries(['join', 'json', 'rows'].map((name) => [name, { type: 'boolean' }])),
    });
    const job = new Perf(flags);
    const runtime = await createRuntime(job.options as RuntimeOptions);
    try {
      return await job.run(runtime);
    } finally {
      runtime.destroy();
    }
  },
};
