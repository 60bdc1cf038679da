import { OPTION_KINDS, resolveOptions } from '../base/options.js';
import { entryPath } from '../base/package.js';
import { integer, listOf, milliseconds, readText, size, type ValueKind } from '../base/values.js';
import { createRuntime, RinglaneError, type Runtime, type RuntimeOptions } from '../index.js';
import { type Flags, parseFlags, type Subcommand, UsageError } from './command.js';
import { type Pair, serve, startEcho } from './echo.js';
import { launch } from './launch.js';
import { measureCollectives } from './perf-collectives.js';
import { measureMessages } from './perf-messages.js';
import { measureRemote } from './perf-remote.js';
import { Report, whyNot } from './perf-report.js';

const HELP = `Usage: ringlane perf [options]

Measures round trips, message rate and bandwidth between two processes, for messages that their receiver owns and
for those that it borrows; then remote memory, and collectives. Unless --transport or --assist chooses, messages
cross shm, ucx-shm, and ucx-shm without assist, side by side. An ADDRESS is host:port or unix:PATH.

  --listen ADDRESS     Be the far end, for a --connect elsewhere. Beyond loopback, set RINGLANE_SECRET on both,
                       or RINGLANE_TLS_KEY, RINGLANE_TLS_CERT and RINGLANE_TLS_CA
  --connect ADDRESS    Measure messages and remote memory against a --listen, and start no second process here
  --join               Measure collectives as one rank of a job that a launcher has started
  --sizes LIST         Message sizes (default 64,1KiB,4KiB,64KiB,1MiB,16MiB)
  --ranks N            Ranks to start for the collectives, or 0 for none (default 4)
  --duration MS        Time for each figure, which transports side by side share (default 300)
  --json               Print one JSON object at the end

Runtime options: --transport auto|ucx|tcp, --threads N, --ring-size SIZE, --assist true|false,
--spin-micros N, --cpus LIST, --window SIZE, --max-message-size SIZE`;

type Option = keyof RuntimeOptions;
const TUNING = 'transport threads ringSize assist spinMicros cpus window maxMessageSize'.split(' ') as Option[];
const SIZES = [64, 1 << 10, 4 << 10, 64 << 10, 1 << 20, 16 << 20];

const flagOf = (option: string): string => option.replace(/[A-Z]/g, '-$&').toLowerCase();

/** The flags that give these options to another process. */
function flagsOf(options: RuntimeOptions): string[] {
  return Object.entries(options).flatMap(([name, value]) => (value === undefined ? [] : `--${flagOf(name)}=${value}`));
}

class Perf {
  private readonly report: Report;
  private readonly sizes: number[];
  private readonly ranks: number;
  private readonly duration: number;
  private readonly options: Record<string, unknown> = {};
  private readonly cleanups: (() => void)[] = [];

  constructor(private readonly flags: Flags) {
    if ([flags.listen, flags.connect, flags.join].filter((mode) => mode !== undefined).length > 1)
      throw new UsageError('--listen, --connect and --join exclude each other');
    this.report = new Report(flags.json === true);
    this.sizes = this.read('sizes', listOf(size('0B', '4GiB'))) ?? SIZES;
    this.ranks = this.read('ranks', integer(0, 1024)) ?? 4;
    this.duration = this.read('duration', milliseconds(1)) ?? 300;
    for (const name of TUNING) this.options[name] = this.read<unknown>(flagOf(name), OPTION_KINDS[name]);
  }

  async run(): Promise<number> {
    const { listen, connect, join } = this.flags;
    try {
      if (typeof listen === 'string') return await this.listen(await this.start(), listen);
      if (join) return await this.join(await this.start());
      await this.measure(await this.connectAll());
    } finally {
      for (const cleanup of this.cleanups) cleanup();
    }
    const code = connect === undefined && this.ranks > 0 ? await this.launchRanks() : 0;
    this.report.finish();
    return code;
  }

  private async start(options: RuntimeOptions = this.options): Promise<Runtime> {
    const runtime = await createRuntime(options);
    this.cleanups.push(() => runtime.destroy());
    return runtime;
  }

  /** A pair that is to stand beside the first must get `ucx-shm`. */
  private async connect(beside?: RuntimeOptions): Promise<Pair> {
    const options = { ...this.options, ...beside };
    const runtime = await this.start(options);
    const echo = this.flags.connect === undefined ? await startEcho(flagsOf(options)) : undefined;
    if (echo) this.cleanups.push(echo.stop);
    const peer = await runtime.connect(echo?.address ?? String(this.flags.connect));
    if (beside && peer.transport !== 'ucx-shm')
      throw new RinglaneError('ERR_UCX_UNAVAILABLE', whyNot('ucx-shm', peer.info()));
    this.report.addTransport(peer.info(), resolveOptions(options).assist);
    return { runtime, peer };
  }

  private async connectAll(): Promise<Pair[]> {
    const { flags } = this;
    const pairs = [await this.connect()];
    const { transport, assist } = resolveOptions(this.options);
    if (flags.connect || flags.transport || flags.assist || transport !== 'auto' || !assist) return pairs;
    try {
      for (const assist of [true, false]) pairs.push(await this.connect({ transport: 'ucx', assist }));
    } catch (error) {
      if (!(error instanceof RinglaneError) || error.code !== 'ERR_UCX_UNAVAILABLE') throw error;
      this.report.leaveOut(error.message);
    }
    return pairs;
  }

  private async measure(pairs: Pair[]): Promise<void> {
    const { report, sizes, duration } = this;
    for (const mode of ['messages', 'borrowed'] as const) {
      report.startMessages(mode);
      // V8 takes about a second to compile the hot paths, which would all be charged to the first row.
      const warmUp = mode === 'messages' ? 2 * duration : duration / pairs.length;
      for (const pair of pairs) await measureMessages(pair, mode, Math.min(64, ...sizes), warmUp);
      for (const bytes of sizes) {
        const rows = [];
        for (const pair of pairs) rows.push(await measureMessages(pair, mode, bytes, duration / pairs.length));
        report.addMessages(mode, rows);
      }
    }
    await report.addRemote(measureRemote(pairs[0], sizes, duration));
    for (const { peer } of pairs) await peer.close();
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
    const args = [entryPath('cli.js'), 'perf', '--join', '--rows', `--duration=${this.duration}`];
    const onLine = (line: string): void => this.report.addCollective(JSON.parse(line.slice('[0] '.length)));
    return launch(this.ranks, [...args, ...flagsOf(this.options)], { onLine });
  }

  private read<T>(flag: string, kind: ValueKind<T>): T | undefined {
    const given = this.flags[flag];
    return typeof given === 'string' ? readText(`--${flag}`, kind, given) : undefined;
  }
}

export const perf: Subcommand = {
  help: HELP,

  async main(args: string[]): Promise<number> {
    const valued = ['listen', 'connect', 'sizes', 'ranks', 'duration', ...TUNING.map(flagOf)];
    const flags = parseFlags(args, {
      ...Object.fromEntries(valued.map((name) => [name, { type: 'string' }])),
      ...Object.fromEntries(['join', 'json', 'rows'].map((name) => [name, { type: 'boolean' }])),
    });
    return new Perf(flags).run();
  },
};
