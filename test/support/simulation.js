// Real collective state machines on a pretend network, which delays, reorders and duplicates their messages, and at pretend
// boards, whose ranks take their steps in any order.
import { setImmediate } from 'node:timers/promises';
import { addon } from '../../dist/src/addon/addon.js';
import { Sequencer } from '../../dist/src/group/collective/sequencer.js';
import { Group } from '../../dist/src/group/group.js';
import { BoardLayout, ElementType, PieceLimit, STEP_NUMBERS, StepKind } from '../../dist/src/protocol/board-layout.js';
import { assert, range, seeded } from './kit.js';

/** Does what native/collective/board.cc does, a step at a time. */
class Seat {
  round = 0;
  banks = [0, 1].map(() => Buffer.alloc(BoardLayout.BankBytes));
  signatures = [];
  /** At a leader: the pieces that wait here, and its neighbours' seats, once they have any. */
  pieces = [];
  ring;
  #greeted = false;
  #schedules = [];
  #paused = false;
  #meeting = false;
  #due = false;

  constructor(seats, sequencer, later) {
    Object.assign(this, { seats, sequencer, later });
  }

  run(number, signature, { steps, count, buffers, arithmetic }, resumes) {
    const list = range(count).map((index) => steps.slice(index * STEP_NUMBERS, (index + 1) * STEP_NUMBERS));
    assert.ok(buffers.every(({ buffer }) => !buffer.resizable));
    this.#schedules[resumes ? 'unshift' : 'push']({ number, signature, list, buffers, arithmetic });
    this.#paused &&= !resumes;
    this.wake();
    return false;
  }

  peek(seat, offset) {
    return this.seats[seat].banks[this.round % 2].readDoubleLE(offset);
  }

  wake() {
    if (!this.#due) this.later(() => this.#step());
    this.#due = true;
  }

  #step() {
    this.#due = false;
    if (this.#paused || this.#schedules.length === 0) return;
    const { number, signature, list, buffers, arithmetic } = this.#schedules[0];
    if (list.length === 0) return this.#end(true);
    const [kind, length, value, ...operands] = list[0];
    const locate = (index, round) => {
      const [space, offset] = operands.slice(2 * index);
      assert.ok(space >= 0 || index > 0 || this.seats[~space] === this);
      return (space >= 0 ? buffers[space] : this.seats[~space].banks[round % 2]).subarray(
        offset,
        offset + (length || 8),
      );
    };
    const [to, left, right] = [
      () => locate(0, this.round + 1),
      () => locate(1, this.round),
      () => locate(2, this.round),
    ];
    const combine = (first) => addon().combine(arithmetic.type, arithmetic.operator, to(), first, right());
    if (kind === StepKind.Copy && length > 0) to().set(left());
    if (kind === StepKind.Combine && length > 0) combine(left());
    if (kind === StepKind.Accumulate && length > 0) combine(to());
    if (kind === StepKind.Put) to().writeDoubleLE(value);
    if (kind === StepKind.Expect && left().readDoubleLE() !== value) return this.#end(false);
    if (kind === StepKind.Divide && length > 0) {
      const Type = arithmetic.type === ElementType.Float32Array ? Float32Array : Float64Array;
      const values = new Type(to().buffer, to().byteOffset, length / Type.BYTES_PER_ELEMENT);
      values.set(values.map((each) => each / value));
    }
    if (kind === StepKind.Meet && !this.#meet(signature)) return;
    if (kind === StepKind.Greet) {
      this.#greeted ||= this.#send({ number, signature });
      if (!this.#greeted || this.pieces[0]?.number !== number || this.pieces[0].signature !== signature) return;
      this.#greeted = false;
      this.#take();
    }
    if (kind === StepKind.Send && !this.#send(Buffer.from(left()))) return;
    if (kind >= StepKind.Receive && this.pieces.length === 0) return;
    if (kind === StepKind.Receive) to().set(this.#take());
    if (kind === StepKind.ReceiveCombine)
      addon().combine(arithmetic.type, arithmetic.operator, to(), left(), this.#take());
    list.shift();
    this.wake();
  }

  #send(piece) {
    const next = this.ring.next();
    // The least that the window can be, with credit still to go back.
    if (next.pieces.length > PieceLimit.Burst) return false;
    if (next.pieces.push(piece) === 1) next.#reportGreeting();
    this.ring.count(piece.length ?? 0);
    next.wake();
    return true;
  }

  #take() {
    const piece = this.pieces.shift();
    this.#reportGreeting();
    this.ring.previous().wake();
    return piece;
  }

  #reportGreeting() {
    const { number, signature } = this.pieces[0] ?? {};
    if (signature) this.sequencer.onGreeted(number, signature);
  }

  #meet(signature) {
    if (!this.#meeting) {
      this.signatures[++this.round % 2] = signature;
      for (const seat of this.seats) seat.wake();
    }
    this.#meeting = this.seats.some(({ round }) => round < this.round);
    if (this.#meeting) return false;
    const other = this.seats.findIndex(({ signatures }) => signatures[this.round % 2] !== signature);
    this.#paused = other >= 0;
    if (this.#paused) this.sequencer.onMismatch(other, this.seats[other].signatures[this.round % 2]);
    return !this.#paused;
  }

  #end(whole) {
    this.#schedules.shift();
    this.#paused = !whole;
    this.sequencer.onRan(whole);
    this.wake();
  }
}

export class Simulation {
  #events = [];

  /** `hosts` lists the ranks of each board. Without it, all use messages. The engine of rank `ringless` joins no ring. */
  constructor({ size, width = 16, direct = true, seed = 1, duplicates = 0, hosts, ringless }) {
    const seatOf = [];
    const later = (...events) => this.#events.push(...events);
    this.random = seeded(seed);
    this.load = range(size).map(() => ({ messages: 0, bytes: 0 }));
    this.messages = 0;
    this.ranks = range(size).map((rank) => {
      const send = (to, tag, signature, data, done) => {
        this.messages++;
        for (const end of [rank, to]) {
          this.load[end].messages++;
          this.load[end].bytes += data.length;
        }
        // The data is read as late as a real link might read it.
        later(() => {
          const bytes = Buffer.from(data);
          const deliver = () =>
            this.ranks[to].receive(rank, tag, { signature, data: Buffer.from(bytes), onTaken() {} });
          later(deliver, done);
          if (this.random() < duplicates) later(deliver);
        });
      };
      const fail = (error) => {
        for (const each of this.ranks) each.stop(error);
      };
      const joinRing = (previous, next) => {
        if (rank === ringless) return undefined;
        if (!seatOf[rank]) seatOf[rank] = new Seat([], this.ranks[rank], later);
        const count = (bytes) => {
          for (const end of [rank, next]) this.load[end].bytes += bytes;
        };
        seatOf[rank].ring = { previous: () => seatOf[previous], next: () => seatOf[next], count };
        return seatOf[rank];
      };
      return new Sequencer({ rank, size, width, direct }, { send, fail, defer: later, joinRing });
    });
    for (const list of hosts ?? []) {
      const seats = [];
      for (const rank of list) seatOf[rank] = new Seat(seats, this.ranks[rank], later);
      seats.push(...list.map((rank) => seatOf[rank]));
      for (const rank of list) this.ranks[rank].useBoards(hosts, seatOf[rank]);
    }
  }

  /** Calls `body` with each rank's Group, at a time of its own. Resolves to what they return. */
  async run(body) {
    const names = this.ranks.length > 100 ? [] : range(this.ranks.length);
    const running = this.ranks.map(async (sequencer) => {
      const collective = (call) =>
        new Promise((resolve, reject) =>
          sequencer.run(call, (error, result) => (error ? reject(error) : resolve(result))),
        );
      const group = new Group({
        rank: sequencer.rank,
        size: sequencer.size,
        hostNames: names,
        sequencer,
        collective,
        refuse() {},
      });
      group.stats = undefined;
      await new Promise((start) => this.#events.push(start));
      return body(group);
    });
    let over = false;
    const results = Promise.all(running).finally(() => (over = true));
    results.catch(() => {});
    const events = this.#events;
    for (let idle = 0; !over; idle = events.length > 0 ? 0 : idle + 1) {
      assert.ok(idle < 10, 'the ranks wait for each other');
      // Promises get their turn at any point between events.
      for (let burst = this.random() * (20 + events.length); burst > 0 && events.length > 0; burst--) {
        const index = Math.floor(this.random() * events.length);
        [events[index], events[events.length - 1]] = [events.at(-1), events[index]];
        events.pop()();
      }
      await setImmediate();
    }
    return results;
  }
}
