// Real collective state machines on a pretend network, which delays, reorders and duplicates their messages, and at pretend
// boards, whose ranks take their steps in any order.
import { setImmediate } from 'node:timers/promises';
import { Sequencer } from '../../dist/src/group/collective/sequencer.js';
import { Group } from '../../dist/src/group/group.js';
import { addon } from '../../dist/src/ring/addon.js';
import { BoardLayout, ElementType, STEP_NUMBERS, StepKind } from '../../dist/src/ring/board-layout.js';
import { assert, range, seeded } from './kit.js';

/** Does what native/collective/board.cc does, a step at a time. */
class Seat {
  round = 0;
  banks = [0, 1].map(() => Buffer.alloc(BoardLayout.BankBytes));
  signatures = [];
  #schedules = [];
  #paused = false;
  #meeting = false;
  #due = false;

  constructor(seats, sequencer, later) {
    Object.assign(this, { seats, sequencer, later });
  }

  run(signature, { steps, count, buffers, arithmetic }, resumes) {
    const list = range(count).map((index) => steps.slice(index * STEP_NUMBERS, (index + 1) * STEP_NUMBERS));
    assert.ok(buffers.every(({ buffer }) => !buffer.resizable));
    this.#schedules[resumes ? 'unshift' : 'push']({ signature, list, buffers, arithmetic });
    this.#paused &&= !resumes;
    this.wake();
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
    const { signature, list, buffers, arithmetic } = this.#schedules[0];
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
    list.shift();
    this.wake();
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

  /** `hosts` lists the ranks of each board. Without it, all use messages. */
  constructor({ size, width = 16, direct = true, seed = 1, duplicates = 0, hosts }) {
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
      return new Sequencer({ rank, size, width, direct }, { send, fail, defer: later });
    });
    for (const list of hosts ?? []) {
      const seats = [];
      for (const rank of list) seats.push(new Seat(seats, this.ranks[rank], later));
      for (const [seat, rank] of list.entries()) this.ranks[rank].useBoards(hosts, seats[seat]);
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
