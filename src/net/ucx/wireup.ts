import { Buffer } from 'node:buffer';
import { addon } from '../../addon/addon.js';
import { messageOf } from '../../base/errors.js';
import type { Driver, Port } from '../../engine/driver.js';
import type { RingReader } from '../../engine/ring-reader.js';
import { deadline } from '../../loop/deadline.js';
import { afterRunning } from '../../loop/timers.js';
import { Command, Completion, UcxFeature } from '../../protocol/engine-layout.js';
import { protocolError } from '../../protocol/frames.js';
import { isReliable } from './library.js';

/** Holds a worker's address or an endpoint's description. */
const REPLY_BYTES = 32 * 1024;

type WireupMessage = Record<string, unknown>;

/** The handshake, as a wire-up uses it. */
export interface Conversation {
  readonly signal: AbortSignal;
  send(message: object): void;
  read(): Promise<WireupMessage>;
}

export interface WireupPlan {
  readonly settings: string;
  /** UcxFeature bits. */
  readonly features: number;
  /** The number of the worker that the link shares, or 0 for one of its own. */
  readonly worker: number;
  /**
   * Whether this end makes its endpoint only once the peer's probe has come. On shared workers one end must: if both
   * send a wire-up request and one then gives up, its worker answers from a new endpoint, and the other's UCX aborts.
   */
  readonly passive: boolean;
  readonly pieceBytes: number;
  readonly inboundLimit: number;
  readonly probeTimeoutMs: number;
  /** How long a rendezvous waits for this thread to name the message's buffer. */
  readonly holdMs: number;
  /** Whether UCX can give atomics to a device. */
  readonly atomics: boolean;
  /** Added to a problem of this end's. */
  readonly advice: string;
}

function bytesOf(field: unknown, what: string): Buffer {
  const bytes = Buffer.from(typeof field === 'string' ? field : '', 'base64');
  if (bytes.length === 0 || bytes.length > REPLY_BYTES) throw protocolError(`it sent no ${what}`);
  return bytes;
}

/** One attempt to bring up UCX for a link. It succeeds only once a probe has crossed each way. */
export class Wireup implements Port {
  readonly id: number;
  lanes: string[] = [];
  /** Whether both ends' devices can reach the other's memory. */
  oneSided = false;
  /** Whether they also do atomics there. */
  deviceAtomics = false;
  /** Why UCX failed at this end, or ''. If it is set before `run`, that only tells the peer. */
  problem = '';
  private readonly buffer = Buffer.allocUnsafeSlow(REPLY_BYTES);
  private reply: Buffer | undefined;
  private hasAtomicLane = false;
  private probed = false;
  private advice = '';
  private wake: (() => void) | undefined;

  constructor(
    private readonly driver: Driver,
    private readonly handshake: Conversation,
  ) {
    this.id = driver.newId();
    driver.ports.set(this.id, this);
    if (driver.handoff.ended) this.problem = 'the runtime has stopped';
  }

  /** Returns why it failed, or ''. Both ends stop at the same step. */
  async run(plan: WireupPlan): Promise<string> {
    this.advice = plan.advice;
    if (!this.problem)
      this.driver.command(Command.OpenUcx, this.id, { ...this.lend(Buffer.from(plan.settings)), ...plan });
    const mine = await this.answer();
    const opened = await this.agree({ address: mine?.toString('base64'), link: this.id });
    if (typeof opened === 'string') return opened;
    const address = bytesOf(opened.address, 'UCX address');
    const link = Number(opened.link);
    if (link >>> 0 !== link) throw protocolError('it sent no UCX address');

    const connecting = plan.passive ? this.handshake.read() : undefined;
    if (connecting) await this.awaitProbe(plan, connecting);
    if (this.probed || !plan.passive) await this.connect(address, link);
    const oneSided = (plan.features & UcxFeature.Rma) !== 0 && this.lanes.length > 0 && this.lanes.every(isReliable);
    const connected = await this.agree({ oneSided }, connecting);
    if (typeof connected === 'string') return connected;
    if (oneSided && connected.oneSided === true) await this.useRma(plan);

    const probing = this.handshake.read();
    await this.awaitProbe(plan, probing);
    const probed = await this.agree({}, probing);
    return typeof probed === 'string' ? probed : '';
  }

  /** Drops the engine's link. */
  cancel(): void {
    this.driver.ports.delete(this.id);
    this.driver.command(Command.Close, this.id, {});
    this.driver.commit(1);
  }

  onStopped(problem: unknown): void {
    this.problem ||= messageOf(problem);
    this.wake?.();
  }

  onCompletion(record: RingReader): void {
    if (record.kind === Completion.Reply) this.reply = this.buffer.subarray(0, record.number(0));
    if (record.kind === Completion.Probed) this.probed = true;
    if (record.kind === Completion.Ended) this.onStopped(record.text(8));
    this.wake?.();
  }

  /** Makes the endpoint, and sends the probe. */
  private async connect(address: Buffer, remoteLink: number): Promise<void> {
    this.driver.command(Command.ConnectUcx, this.id, { ...this.lend(address), remoteLink });
    const description = String((await this.answer()) ?? '');
    this.hasAtomicLane = description.includes(' amo#');
    this.lanes = [
      ...new Set(Array.from(description.matchAll(/lane\[\d+\]: +\d+:(\S+?)(?:\.\d+)? /g), (match) => match[1])),
    ];
  }

  private async useRma({ holdMs, atomics }: WireupPlan): Promise<void> {
    this.oneSided = true;
    this.deviceAtomics = atomics && this.hasAtomicLane;
    this.driver.command(Command.UseRma, this.id, { holdMs, atomics: Number(this.deviceAtomics) });
    await this.answer();
  }

  /** It stops waiting if the handshake is aborted, or if `reading` shows that the peer has given up. */
  private async awaitProbe({ probeTimeoutMs }: WireupPlan, reading: Promise<WireupMessage>): Promise<void> {
    const clock = { after: afterRunning, catchUp: (): void => this.driver.catchUp() };
    const late = (): string => `the peer's probe did not arrive within ${probeTimeoutMs} ms`;
    const limits = { signals: [this.handshake.signal], timeout: probeTimeoutMs, late, clock };
    const end = deadline(limits, (reason) => this.probed || this.onStopped(reason));
    let futile = false;
    const giveUp = (): void => {
      futile = true;
      this.wake?.();
    };
    reading.then(({ problem }) => problem && giveUp(), giveUp);
    await this.until(() => this.probed || futile);
    end();
  }

  /** Returns the peer's message, or the problems that the two ends have had. */
  private async agree(
    message: object,
    reading: Promise<WireupMessage> = this.handshake.read(),
  ): Promise<WireupMessage | string> {
    const problem = this.problem && this.problem + this.advice;
    this.handshake.send({ ...message, problem });
    const theirs = await reading;
    const other = typeof theirs.problem === 'string' && theirs.problem !== problem ? theirs.problem : '';
    return [problem && `here, ${problem}`, other && `at the peer, ${other}`].filter(Boolean).join('; ') || theirs;
  }

  /** Puts a command's input where the engine will leave its answer. */
  private lend(input: Buffer): { address: number; length: number; capacity: number } {
    return { address: addon().addressOf(this.buffer), length: input.copy(this.buffer), capacity: REPLY_BYTES };
  }

  private async answer(): Promise<Buffer | undefined> {
    this.reply = undefined;
    this.driver.commit(1);
    await this.until(() => this.reply !== undefined);
    return this.reply;
  }

  private async until(isDone: () => boolean): Promise<void> {
    this.driver.hold(1);
    while (!isDone() && !this.problem) await new Promise<void>((resolve) => (this.wake = resolve));
    this.driver.hold(-1);
  }
}
