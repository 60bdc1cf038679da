import { trace } from '../base/diagnostics.js';
import { invalidArgument, messageOf, RinglaneError } from '../base/errors.js';
import { pause, RUNNING_TIME, within } from '../loop/deadline.js';
import { Backoff } from '../loop/retry.js';
import { defer, soon } from '../loop/timers.js';
import { Waiters } from '../loop/waiters.js';
import { type Address, formatAddress, parseDialAddress } from '../net/address.js';
import { addressesOf } from '../net/lookup.js';
import type { Backends, Balance, PeerParts, ServerSource } from './backends.js';
import { Outliers } from './outliers.js';
import { Subchannel } from './subchannel.js';

/**
 * Where a client's servers are: an address, a list of them, or a function that gives either. Each IP address of a name
 * is a server of its own, except for `localhost`.
 */
export type Addresses = AddressList | (() => AddressList | Promise<AddressList>);
type AddressList = string | readonly string[];

/** One server's address, and the host that led to it. */
export type Resolved = Address & { readonly name: string };

export type DialServer = (address: Resolved, signal: AbortSignal) => Promise<PeerParts>;

export interface ResolverSettings {
  /** Milliseconds between lookups, and how long one may take. */
  readonly interval: number;
  readonly patience: number;
  readonly dial: DialServer;
  readonly balance: Balance;
}

/** However often connections fail, there is this long between two lookups. */
const LEAST_PAUSE_MS = 100;

function parseList(list: unknown): Address[] {
  if (typeof list !== 'string' && !Array.isArray(list)) {
    throw invalidArgument('addresses', list, 'an address or a list of them, or a function that gives one');
  }
  return [list].flat().map(parseDialAddress);
}

/** Turns what the user gave into IP addresses, again and again. What fails to resolve keeps its last records. */
export class Resolver implements ServerSource {
  readonly obstacle = 'no server is ready, and connecting needs the event loop; await ready() first';
  private readonly stopping = new AbortController();
  private names: Address[] = [];
  private records = new Map<string, string[]>();
  /** Aborting it brings the next lookup forward. */
  private pause = new AbortController();
  /** The calls of `refresh` since the latest lookup began. */
  private refreshes = new Waiters<void>();
  /** Aborting it starts the next lookup at once. */
  private hurry = new AbortController();
  private readonly outliers = new Outliers();

  constructor(
    private readonly addresses: Addresses,
    private readonly owner: Backends,
    private readonly settings: ResolverSettings,
  ) {
    if (typeof addresses !== 'function') {
      this.names = parseList(addresses);
      if (this.names.length === 0) throw invalidArgument('addresses', addresses, 'a list with at least one address');
    }
    void this.run(this.stopping.signal);
  }

  onLoss(): void {
    defer(() => this.pause.abort());
  }

  refresh(): Promise<void> {
    if (this.stopping.signal.aborted) return Promise.resolve();
    // A loop of these must let the event loop turn.
    if (this.refreshes.size === 0) soon(() => this.hurry.abort());
    return this.refreshes.wait({ hold: this.owner.settings.scheduler.hold });
  }

  stop(): void {
    this.stopping.abort();
    this.refreshes.resolveAll();
  }

  private async run(signal: AbortSignal): Promise<void> {
    const { owner, settings } = this;
    const backoff = new Backoff(false);
    while (!signal.aborted) {
      const { refreshes } = this;
      this.refreshes = new Waiters();
      this.pause = new AbortController();
      this.hurry = new AbortController();
      const hurry = this.hurry.signal;
      const problem = await this.resolve();
      const keep = (address: Resolved): Subchannel => new Subchannel(address, owner, this.outliers, settings);
      if (!signal.aborted) owner.onListed(this.current(), keep, problem);
      refreshes.resolveAll();
      await pause({ signals: [signal, hurry], timeout: Math.min(LEAST_PAUSE_MS, settings.interval), background: true });
      if (owner.starved) await backoff.wait(signal, hurry);
      else {
        backoff.reset();
        const rest = Math.max(0, settings.interval - LEAST_PAUSE_MS) * (0.75 + Math.random() / 4);
        await pause({ signals: [signal, hurry, this.pause.signal], timeout: rest, background: true });
      }
    }
  }

  private current(): Map<string, Resolved> {
    const found = this.names.flatMap((address): Resolved[] =>
      'path' in address
        ? [{ ...address, name: 'localhost' }]
        : (this.records.get(address.host) ?? []).map((host) => ({ host, port: address.port, name: address.host })),
    );
    return new Map(found.map((address) => [formatAddress(address), address]));
  }

  private async resolve(): Promise<RinglaneError | undefined> {
    const { addresses } = this;
    let problem: RinglaneError | undefined;
    const note = (what: string, cause: unknown): void => {
      // Waiting does not mend a malformed address.
      const code = cause instanceof RinglaneError && cause.code === 'ERR_INVALID_ARGUMENT' ? cause.code : 'ERR_CONNECT';
      problem ??= new RinglaneError(code, `cannot look up ${what}: ${messageOf(cause)}`, { cause });
      trace('%s', problem.message);
    };
    try {
      if (typeof addresses === 'function') this.names = parseList(await this.inTime(addresses));
    } catch (cause) {
      note("the client's addresses", cause);
    }
    const recordsOf = async (host: string): Promise<[string, string[]]> => {
      // Its addresses are one server's, so the dial chooses among them.
      if (/^localhost\.?$/i.test(host)) return [host, [host]];
      try {
        return [host, await this.inTime(() => addressesOf(host))];
      } catch (cause) {
        note(host, cause);
        return [host, this.records.get(host) ?? []];
      }
    };
    const hosts = new Set(this.names.flatMap((address) => ('host' in address ? address.host : [])));
    this.records = new Map(await Promise.all(Array.from(hosts, recordsOf)));
    return problem;
  }

  private inTime<T>(start: () => T | Promise<T>): Promise<T> {
    const timeout = this.settings.patience;
    const late = (): Error => new Error(`no answer within ${timeout} ms (connectTimeout)`);
    // Not while the client is being made, which the function may want to use.
    return within({ timeout, late, clock: RUNNING_TIME, background: true }, Promise.resolve().then(start));
  }
}
