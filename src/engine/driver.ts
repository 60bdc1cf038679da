import { addon } from '../addon/addon.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import type { Settings } from '../base/options.js';
import { Chore } from '../loop/chores.js';
import { Idle, IdlePolicy } from '../loop/idle.js';
import { heat, POLLS_PER_LOOK, type Pumped } from '../loop/pump.js';
import { type Task, Tasks } from '../loop/tasks.js';
import { after, now } from '../loop/timers.js';
import { COMMAND_FIELDS, Completion, type FieldsOf } from '../protocol/engine-layout.js';
import { Handoff } from './handoff.js';
import { type Reader, Readers } from './readers.js';
import type { RingReader } from './ring-reader.js';
import { startError, startThread } from './thread.js';

/** What receives one link's completions. It must not run user code: see Tasks. */
export interface Port {
  onCompletion(record: RingReader): void;
  /** The engine has stopped. */
  onStopped(reason: RinglaneError): void;
}

/** Follows what a driver does. */
export interface Activity {
  /** Something has been sent, taken in or run, or a wait has begun. */
  onActive(): void;
  onBlocking(asleep: boolean): void;
}

/** How much is taken in before it is delivered. Small batches die young, which the collector likes. */
const INGEST_BYTES = 64 * 1024;

/** One engine and its progress thread, as the application sees them. */
export class Driver implements Pumped {
  readonly handoff: Handoff;
  readonly ports = new Map<number, Port>();
  readonly readers = new Readers();
  readonly sliceMs: number;
  /** True while ports are being called. */
  ingesting = false;
  /** How many links live here, or are about to. */
  reserved = 0;
  private readonly tasks = new Tasks();
  // A reply tends to follow a send sooner than a request follows a reply, so the two waits adapt apart.
  private readonly afterSend: IdlePolicy;
  private readonly afterReceive: IdlePolicy;
  private policy: IdlePolicy;
  private hot = false;
  private sent = false;
  private worked = false;
  /** The same, but not for heartbeats. */
  private delivered = false;
  private holds = 0;
  private keptAlive = false;
  private stopped = false;
  private lastId = 0;

  constructor(
    readonly index: number,
    private readonly settings: Settings,
    private readonly onFailure: (error: RinglaneError) => void,
    private readonly activity?: Activity,
  ) {
    this.sliceMs = settings.spinMicros / 1000;
    this.afterSend = new IdlePolicy(this.sliceMs);
    this.afterReceive = this.policy = new IdlePolicy(this.sliceMs);
    this.handoff = new Handoff(settings, this.readers, (): void => {
      if (this.hot) return;
      this.handoff.counts.applicationWakeups++;
      this.heat(true);
    });
  }

  /** A thread takes longer to start than a first call does, and with assist the application stands in for it meanwhile. */
  start(cpu: number | undefined): Promise<void> {
    const { memory, native, assist } = this.handoff;
    const task = { memory, engineId: native.id, spinMicros: this.settings.spinMicros, cpu };
    return startThread(task, !assist || cpu !== undefined, (error) => {
      if (error && this.handoff.alone && !this.stopped) this.onFailure(startError(error, cpu));
      else this.fail(error);
    });
  }

  /** Drops every link at once. What had arrived is still taken in. */
  stop(reason: RinglaneError): void {
    if (this.stopped) return;
    this.stopped = true;
    this.handoff.native.close();
    while (this.handoff.reader.refresh()) this.ingest();
    for (const port of [...this.ports.values()]) port.onStopped(reason);
  }

  /** Returns a new link id. Ids come round again only after 2^31 links, so stale completions find no port. */
  newId(): number {
    do this.lastId = (this.lastId % 0x7fffffff) + 1;
    while (this.ports.has(this.lastId));
    return this.lastId;
  }

  /** Appends a command. Nothing is published until `commit`. */
  command<C extends keyof typeof COMMAND_FIELDS>(kind: C, link: number, fields: FieldsOf<C>): void {
    const names: readonly (keyof FieldsOf<C>)[] = COMMAND_FIELDS[kind];
    const at = this.handoff.append(kind, link, 8 * names.length) >> 3;
    for (let i = 0; i < names.length; i++) this.handoff.writer.numbers[at + i] = fields[names[i]];
  }

  /** See Handoff.commit. */
  commit(bytes: number): void {
    this.sent = true;
    if (!this.hot) this.heat(false);
    this.handoff.commit(bytes);
  }

  /** Call after publishing to a peer's ring. `reader` is that of the other direction. */
  expectReply(reader: Reader): void {
    this.sent = true;
    if (!reader.awake) this.readers.wake(reader);
    if (!this.hot) this.heat(false);
  }

  defer(task: Task): void {
    this.tasks.push(task);
    if (!this.hot) this.heat(false);
  }

  after(milliseconds: number, action: () => void): () => void {
    return after(milliseconds, action);
  }

  /** Counts the reasons to keep the process alive. */
  readonly hold = (change: number): void => {
    this.holds += change;
    if (this.hot) return;
    this.syncKeepAlive();
    this.activity?.onActive();
  };

  /** Takes in what has arrived, now. No user code runs. */
  catchUp(): void {
    if (!this.hot) this.heat(false);
    this.poll();
    if (this.readers.size > 0 && !this.stopped) this.pollReaders(true);
  }

  /** Blocks until `isDone`, or returns false after `timeoutMs` or once the engine has stopped. No user code runs. */
  block(isDone: () => boolean, timeoutMs: number): boolean {
    let deadline = Number.NaN;
    while (!isDone()) {
      if (this.stopped) return false;
      if (!this.hot) this.heat(false);
      for (let polls = POLLS_PER_LOOK; polls > 0 && !this.poll(); polls--);
      if (isDone()) break;
      const time = now();
      if (Number.isNaN(deadline)) deadline = time + timeoutMs;
      if (time >= deadline) return this.lastLook(isDone);
      const next = this.adapt(time);
      if (next === Idle.Yield) addon().yieldCpu();
      if (next !== Idle.Sleep) continue;
      if (this.handoff.ended) this.fail();
      else this.sleep(Math.max(0, Math.min(deadline, Chore.dueAt) - time));
    }
    return true;
  }

  poll(): boolean {
    if (this.stopped) return false;
    const stepped = this.handoff.advance();
    const ingested = this.handoff.reader.refresh();
    if (ingested) this.ingest();
    const read = this.readers.size > 0 && this.pollReaders(false);
    if (stepped || ingested) this.handoff.engage();
    else if (read) this.handoff.onNeedlessStep();
    this.worked ||= stepped || ingested || read;
    this.delivered ||= ingested || read;
    return ingested || read;
  }

  runTasks(): boolean {
    const ran = this.tasks.run();
    if (ran) this.worked = this.delivered = true;
    return ran;
  }

  tend(time: number): number {
    const next = this.adapt(time);
    if (next !== Idle.Sleep) return next;
    if (this.handoff.ended) this.fail();
    if (this.tasks.pending || !(this.stopped || this.handoff.rest())) return Idle.Poll;
    this.hot = false;
    this.syncKeepAlive();
    return Idle.Sleep;
  }

  fail(cause?: unknown, what: string = 'a progress thread died'): void {
    if (this.stopped) return;
    const why = cause === undefined ? '' : ` (${messageOf(cause)})`;
    this.onFailure(new RinglaneError('ERR_RUNTIME_FAILED', `${what}${why}; create a new runtime`, { cause }));
  }

  private adapt(time: number): number {
    if (time >= Chore.dueAt) Chore.runDue(time);
    if (!this.sent && !this.worked) return this.policy.idle(time);
    if (this.sent || this.delivered) this.activity?.onActive();
    this.policy.worked(time);
    this.policy = this.sent ? this.afterSend : this.afterReceive;
    this.sent = this.worked = this.delivered = false;
    return Idle.Poll;
  }

  private sleep(milliseconds: number): void {
    this.activity?.onBlocking(true);
    this.handoff.wait(milliseconds);
    this.activity?.onBlocking(false);
  }

  /** Takes in what had arrived by now, which a flood from another peer must not prolong. Returns `isDone`. */
  private lastLook(isDone: () => boolean): boolean {
    this.catchUp();
    while (!isDone() && this.handoff.reader.behind) this.poll();
    return isDone();
  }

  private pollReaders(all: boolean): boolean {
    this.ingesting = true;
    try {
      if (all) this.readers.pollAll();
      return all || this.readers.poll();
    } finally {
      this.ingesting = false;
    }
  }

  private ingest(): void {
    const { reader } = this.handoff;
    this.ingesting = true;
    try {
      for (let budget = INGEST_BYTES; budget > 0 && reader.next(); budget -= reader.end - reader.start) {
        this.ports.get(reader.link)?.onCompletion(reader);
        // The reader of a large message gets the chance to name a buffer for the next one.
        if (reader.kind === Completion.Arrived) break;
      }
    } finally {
      this.ingesting = false;
    }
    this.handoff.release();
  }

  private heat(fromLoop: boolean): void {
    this.hot = true;
    this.handoff.markAwake();
    if (!fromLoop) this.activity?.onActive();
    heat(this, fromLoop);
  }

  private syncKeepAlive(): void {
    if (this.keptAlive === this.holds > 0) return;
    this.keptAlive = this.holds > 0;
    this.handoff.native.keepAlive(this.keptAlive);
  }
}
