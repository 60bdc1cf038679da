import { Buffer } from 'node:buffer';
import { createHash } from 'node:crypto';
import { addon, type Descriptor, type Handle } from '../../addon/addon.js';
import { RinglaneError, unlessItThrows } from '../../base/errors.js';
import type { Connection } from '../../channel/connection.js';
import type { Driver, Port } from '../../engine/driver.js';
import type { RingReader } from '../../engine/ring-reader.js';
import { Link } from '../../link/link.js';
import { Segment } from '../../memory/segment.js';
import { attend, type Invitation, Meeting } from '../../net/unix/meeting.js';
import { Attempt, BoardLayout, ScheduleEnd } from '../../protocol/board-layout.js';
import { Command, Completion, Parcel } from '../../protocol/engine-layout.js';
import { type Schedule, SHARED_STEPS } from '../collective/schedule.js';
import type { Runner } from '../collective/sequencer.js';

export interface BoardOwner {
  onRan(whole: boolean): void;
  onMismatch(seat: number, signature: string): void;
  onGreeted(number: number, signature: string): void;
  onBoardFailed(error: RinglaneError): void;
}

/** A schedule that handles no more than this takes less time than handing it to the engine and hearing back. */
const SHORT_BYTES = 512 * 1024;

function sizeFor(seats: number): number {
  return BoardLayout.HeaderBytes + 2 * seats * BoardLayout.BankBytes;
}

/** One rank's hold on a board: see board-layout.ts. */
export class Board implements Port, Runner {
  /** The leader's, and another rank's socket to it, until all have the board. */
  private meeting: Meeting | undefined = undefined;
  private toLeader: Handle | undefined = undefined;
  private segment: Segment | undefined = undefined;
  private bell: Descriptor | undefined = undefined;
  private bytes!: Buffer;
  private id = 0;
  /** That of the latest schedule to be given up. */
  private round = 0;
  /** The schedules that the engine has, which will each get a completion. */
  private running = 0;
  /** The connections to the previous leader and the next. */
  private neighbours: readonly Connection[] = [];
  private readonly sharedSteps = addon().addressOf(new Uint8Array(SHARED_STEPS.buffer));

  constructor(
    private readonly driver: Driver,
    private readonly seat: number,
    private readonly seats: number,
    private readonly owner: BoardOwner,
  ) {}

  /** The leader's part. Pages are allocated only as collectives come to use them. */
  create(): void {
    this.adopt(Segment.create(sizeFor(this.seats)));
    this.bell = addon().loopSocket();
  }

  /** The ranks get the board at a meeting of their leader's, since they may have no links to each other. */
  invite(): Invitation {
    this.meeting = new Meeting();
    return this.meeting.invitation;
  }

  attend(invitation: Invitation): void {
    this.toLeader = attend(invitation);
  }

  /** Call at the leader once the others have attended. */
  handOut(): void {
    const files = [this.bell as Descriptor, this.segment as Segment].map(({ fd }) => fd);
    for (const guest of (this.meeting as Meeting).guests()) {
      unlessItThrows(() => addon().transmit(guest, Buffer.of(0), ...files));
      addon().release(guest);
    }
  }

  /** Call at the others once the leader has handed it out. */
  take(): void {
    const socket = this.toLeader as Handle;
    addon().receive(socket);
    this.bell = addon().takeSocket(socket, true);
    this.adopt(Segment.receive(socket, sizeFor(this.seats)));
  }

  /** Call once every rank has it. */
  open(): void {
    const { driver, seat: rank, seats: size } = this;
    this.id = driver.newId();
    driver.ports.set(this.id, this);
    driver.handoff.native.give(this.id, Parcel.Socket, (this.bell as Descriptor).handle);
    driver.command(Command.OpenBoard, this.id, { address: addon().addressOf(this.bytes), rank, size });
    driver.commit(1);
    this.segment?.closeFile();
    this.closeSockets();
  }

  /** Whether a board of this engine can send pieces over a connection. */
  static reaches(driver: Driver, connection: Connection | undefined): connection is Connection {
    const transport: unknown = connection?.transport;
    return transport instanceof Link && transport.scheduler === driver;
  }

  joinRing(group: string, previous: Connection, next: Connection): void {
    const idOf = ({ transport }: Connection): number => (transport as unknown as Link).id;
    const key = createHash('sha256').update(group).digest().readUIntLE(0, 6);
    this.neighbours = [previous, next];
    this.driver.command(Command.JoinRing, this.id, { key, previous: idOf(previous), next: idOf(next) });
    // The engine drops a piece whose key it does not know.
    this.driver.handoff.settle();
  }

  /** Returns the address of the engine's copy, which must go to the engine or into a plan. */
  prepare(signature: string, { steps, count, buffers, arithmetic }: Schedule): number {
    const { makeSchedule, addressOf } = addon();
    const address = steps === SHARED_STEPS ? this.sharedSteps : addressOf(new Uint8Array(steps.buffer));
    return makeSchedule(signature, address, count, buffers, arithmetic.type, arithmetic.operator);
  }

  /** This board's id if the schedule is worth running on this thread, and else 0. */
  attendedAt({ sent, bytes }: Schedule): number {
    return this.driver.handoff.assist && sent === 0 && bytes <= SHORT_BYTES ? this.id : 0;
  }

  run(number: number, signature: string, given: Schedule, resumes: boolean): boolean {
    const schedule = this.prepare(signature, given);
    const attends = this.running === 0 && !resumes && this.attendedAt(given) > 0;
    const attempt = attends ? this.driver.handoff.native.attend(this.id, schedule) : Attempt.Refused;
    if (attempt === Attempt.Done || attempt === Attempt.Breathless) return true;
    if (given.sent > 0) this.countTraffic(given);
    this.leave(attempt === Attempt.Refused ? schedule : 0, number, resumes);
    return false;
  }

  /** Leaves a schedule to the engine. It is 0 if the engine has it already. */
  leave(schedule: number, number: number, resumes: boolean): void {
    const { driver } = this;
    this.countRunning(1);
    if (schedule !== 0) driver.command(Command.Run, this.id, { schedule, resumes: Number(resumes), number });
    // The other ranks may be waiting, and this thread may compute next.
    driver.handoff.hurry();
    driver.commit(1);
  }

  peek(seat: number, offset: number): number {
    return this.bytes.readDoubleLE(this.bankAt(seat, this.round) + BoardLayout.DataAt + offset);
  }

  absent(): number[] {
    const roundOf = (seat: number): number =>
      Math.max(...[0, 1].map((parity) => this.bytes.readUIntLE(this.bankAt(seat, parity), 6)));
    return [...Array(this.seats).keys()].filter((seat) => roundOf(seat) < roundOf(this.seat));
  }

  /** Once it returns, the engine touches no schedule's memory. */
  close(): void {
    if (this.driver.ports.delete(this.id)) {
      this.driver.command(Command.CloseBoard, this.id, {});
      this.driver.handoff.settle();
    }
    this.id = 0;
    this.countRunning(-this.running);
    this.segment?.end();
    this.segment = undefined;
    this.closeSockets();
  }

  onCompletion(record: RingReader): void {
    if (record.kind === Completion.Ended) {
      const problem = `the engine could not open a board: ${record.text(8)}`;
      this.onStopped(new RinglaneError('ERR_RUNTIME_FAILED', problem));
      return;
    }
    if (record.kind === Completion.Greeted) {
      const text = record.bytes.toString('latin1', record.start, record.end);
      this.owner.onGreeted(Number.parseInt(text, 10), text.slice(text.indexOf(' ') + 1));
      return;
    }
    const end = record.number(0);
    this.countRunning(-1);
    this.round = record.number(1);
    if (end === ScheduleEnd.Mismatch) this.owner.onMismatch(record.number(2), this.signatureOf(record.number(2)));
    else this.owner.onRan(end === ScheduleEnd.Done);
  }

  onStopped(reason: RinglaneError): void {
    this.owner.onBoardFailed(reason);
  }

  private countRunning(change: number): void {
    this.running += change;
    this.driver.handoff.attending = this.running > 0;
  }

  private countTraffic({ sent, received }: Schedule): void {
    this.neighbours[0].multiplexer.input.bytes += received;
    this.neighbours[1].multiplexer.output.bytes += sent;
  }

  private signatureOf(seat: number): string {
    const at = this.bankAt(seat, this.round) + BoardLayout.SignatureAt;
    return this.bytes.toString('latin1', at, at + BoardLayout.SignatureBytes).split('\0')[0];
  }

  private bankAt(seat: number, round: number): number {
    return BoardLayout.HeaderBytes + (2 * seat + (round % 2)) * BoardLayout.BankBytes;
  }

  private adopt(segment: Segment): void {
    this.segment = segment;
    this.bytes = Buffer.from(segment.memory);
  }

  private closeSockets(): void {
    this.meeting?.close();
    for (const handle of [this.toLeader, this.bell?.handle]) if (handle) addon().release(handle);
  }
}
