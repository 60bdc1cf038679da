// Finds the servers of a client that fail or lag while the others do not, and keeps them out until single calls succeed.
//
// A server is judged only beside the others, so what every server would do counts against none: an application's own
// errors, a method that is slow, a database that is down for all.
//
// A fixed count of errors would eject healthy servers wherever an application's own errors are common, and a periodic
// sweep would let a failing server draw calls until it came. So each outcome adds to a cumulative sum of log-likelihood
// ratios, against the other servers' rate.
import { trace } from '../base/diagnostics.js';

/** A stream has `'begun'` with its first item, and has another outcome later. */
export type CallOutcome = 'begun' | 'answered' | 'failed' | 'aborted' | 'no evidence';

/** One way of being ill. */
interface Ailment {
  readonly index: number;
  readonly problem: string;
  /** The others must have it less often than this part of the server's own rate. */
  readonly contrast: number;
  /** It must still be there in a call that starts this long after it was first seen, so that one pause is not enough. */
  readonly lastingMs: number;
}

const FAILING: Ailment = {
  index: 0,
  problem: 'it fails calls that the others answer',
  contrast: 0.75,
  lastingMs: -Infinity,
};
const SLOW: Ailment = { index: 1, problem: 'it is much slower than the others', contrast: 0.4, lastingMs: 200 };

/** The logarithm of the odds that convict: five bad calls in a row where there are few, and more where they are common. */
const PROOF = 16;
const LEAST_RATE = 0.02;
/** Over how many calls a server's rate of bad ones is taken, and that of all servers. */
const RECENT_CALLS = 32;
const USUAL_CALLS = 1024;
/** A call is slow past this many times what its method usually takes, plus this much. */
const SLOW_FACTOR = 4;
const SLOW_SLACK_MS = 0.5;
const MOST_METHODS = 1024;
const FIRST_EJECTION_MS = 500;
const LONGEST_EJECTION_MS = 6000;
/** After this long in service, an ejection is short again. */
const FORGIVEN_MS = 30_000;
const GOOD_PROBES = 3;
/** At least this part of the servers stays in service. */
const KEPT_PART = 1 / 3;

/** How one server does for one ailment. */
class Symptoms {
  rate = 0;
  calls = 0;
  /** A cumulative sum of the evidence, which never falls below 0, and when it last rose from there. */
  evidence = 0;
  since = 0;
}

export class Health {
  /** Set while it is ejected. */
  ailment: Ailment | undefined = undefined;
  /** While it is ejected: when it may have a probe. Otherwise: when it came back. */
  dueAt = 0;
  symptoms = [new Symptoms(), new Symptoms()];
  strikes = 0;
  goodProbes = 0;
  /** When one of the calls that it has had since its latest answer became slow, or will. */
  overdueAt = Infinity;

  constructor(
    readonly address: string,
    /** Whether its JavaScript is running, as far as is known. */
    readonly isAwake: () => boolean,
    readonly onRestored: () => void,
  ) {}
}

/** One attempt of a call. */
export interface Attempted {
  readonly method: string;
  readonly startedAt: number;
  readonly probe: boolean;
  /** Whether its time says anything, as that of an upload, or of a whole stream, does not. */
  readonly timed: boolean;
}

export class Outliers {
  private readonly serving = new Set<Health>();
  private readonly ejected = new Set<Health>();
  /** By method, about the lower quartile of its times, which a few slow servers do not move. */
  private readonly usualMs = new Map<string, { value: number }>();
  /** By ailment. */
  private readonly usualRates = new Float64Array(2);

  get size(): number {
    return this.serving.size + this.ejected.size;
  }

  /** Whether any server that is in service could answer. */
  get hasAwake(): boolean {
    for (const server of this.serving) if (server.isAwake()) return true;
    return false;
  }

  add(server: Health): void {
    this.serving.add(server);
  }

  remove(server: Health): void {
    this.serving.delete(server);
    this.ejected.delete(server);
    for (const other of this.ejected) if (this.serving.size < this.size * KEPT_PART) this.pardon(other);
  }

  usualMsOf(method: string): number | undefined {
    return this.usualMs.get(method)?.value;
  }

  /** Returns whether the call is a probe. One that never ends holds up the next only for a while. */
  onStart(server: Health, attempt: Omit<Attempted, 'probe'>): boolean {
    const { startedAt: time } = attempt;
    if (server.ailment) {
      if (time < server.dueAt) return false;
      server.dueAt = time + LONGEST_EJECTION_MS;
      return true;
    }
    // Without timeouts, a server that answers nothing would give no evidence at all.
    if (time > server.overdueAt + SLOW.lastingMs) this.note(server, SLOW, true, time, time);
    server.overdueAt = Math.min(server.overdueAt, time + this.slowFrom(attempt));
    return false;
  }

  report(server: Health, attempt: Attempted, outcome: CallOutcome, time: number): void {
    if (!this.serving.has(server) && !this.ejected.has(server)) return;
    const { startedAt, timed } = attempt;
    const slow = time - startedAt > this.slowFrom(attempt);
    const good = outcome === 'answered' || outcome === 'begun';
    server.overdueAt = Infinity;
    if (outcome === 'answered' || outcome === 'failed') this.note(server, FAILING, !good, startedAt, time);
    if (good ? timed : outcome === 'aborted' && slow) this.note(server, SLOW, slow, startedAt, time);
    if (good && timed && !server.ailment) this.learn(attempt.method, time - startedAt);
    if (!attempt.probe || !server.ailment) return;
    if (outcome === 'failed' || (slow && outcome !== 'no evidence')) this.eject(server, server.ailment, time);
    else if (good && ++server.goodProbes === GOOD_PROBES) this.restore(server, time);
    else server.dueAt = time;
  }

  private slowFrom({ method, timed }: Omit<Attempted, 'probe'>): number {
    return SLOW_FACTOR * ((timed ? this.usualMsOf(method) : undefined) ?? Infinity) + SLOW_SLACK_MS;
  }

  private learn(method: string, took: number): void {
    const usual = this.usualMs.get(method);
    if (usual) {
      usual.value = took < usual.value ? Math.max(took, usual.value * 0.85) : Math.min(took, usual.value * 1.05 + 1e-6);
      return;
    }
    if (this.usualMs.size === MOST_METHODS) this.usualMs.clear();
    this.usualMs.set(method, { value: took });
  }

  /** The evidence weighs "halfway between the others' rate and always" against "as the others". */
  private note(server: Health, ailment: Ailment, bad: boolean, startedAt: number, time: number): void {
    const { usualRates } = this;
    const own = server.symptoms[ailment.index];
    own.calls = Math.min(own.calls + 1, RECENT_CALLS);
    own.rate += (Number(bad) - own.rate) / own.calls;
    if (server.ailment) return;
    usualRates[ailment.index] += (Number(bad) - usualRates[ailment.index]) / USUAL_CALLS;
    if (!bad) {
      own.evidence = Math.max(0, own.evidence - Math.LN2);
      return;
    }
    const expected = Math.max(LEAST_RATE, usualRates[ailment.index], this.othersRate(server, ailment));
    if (own.evidence === 0) own.since = time;
    own.evidence = Math.min(PROOF, own.evidence + Math.log((1 + expected) / (2 * expected)));
    const convicted = own.evidence === PROOF && startedAt - own.since >= ailment.lastingMs;
    if (convicted && this.standsOut(server, ailment) && this.serving.size - 1 >= this.size * KEPT_PART) {
      if (time - server.dueAt > FORGIVEN_MS) server.strikes = 0;
      this.eject(server, ailment, time);
    }
    // Its replies may only have been the first to be read.
    for (const other of this.ejected)
      if (other.ailment === ailment && !this.standsOut(other, ailment)) this.pardon(other);
  }

  private othersRate(server: Health, { index }: Ailment): number {
    let [sum, count] = [0, 0];
    for (const other of this.serving) {
      if (other === server || other.symptoms[index].calls === 0) continue;
      sum += other.symptoms[index].rate;
      count++;
    }
    return count && sum / count;
  }

  private standsOut(server: Health, ailment: Ailment): boolean {
    return this.othersRate(server, ailment) < ailment.contrast * server.symptoms[ailment.index].rate;
  }

  private eject(server: Health, ailment: Ailment, time: number): void {
    const pause = Math.min(FIRST_EJECTION_MS * 2 ** server.strikes++, LONGEST_EJECTION_MS);
    trace('%s is ejected for %d ms: %s', server.address, pause, ailment.problem);
    Object.assign(server, { ailment, dueAt: time + pause, goodProbes: 0 });
    this.serving.delete(server);
    this.ejected.add(server);
  }

  private pardon(server: Health): void {
    trace('%s is back in service', server.address);
    server.ailment = undefined;
    server.overdueAt = Infinity;
    for (const symptoms of server.symptoms) symptoms.evidence = 0;
    this.ejected.delete(server);
    this.serving.add(server);
  }

  private restore(server: Health, time: number): void {
    this.pardon(server);
    server.dueAt = time;
    for (const symptoms of server.symptoms) symptoms.rate = 0;
    server.onRestored();
  }
}
