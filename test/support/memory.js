// Two real peers over a transport in memory, where the test decides when each thing moves, and the clock.

import { setImmediate } from 'node:timers/promises';
import { addon } from '../../dist/src/addon/addon.js';
import { Handlers } from '../../dist/src/calls/handlers.js';
import { Budget } from '../../dist/src/channel/budget.js';
import { Connection } from '../../dist/src/channel/connection.js';
import { Chore } from '../../dist/src/loop/chores.js';
import { Tasks } from '../../dist/src/loop/tasks.js';
import { now } from '../../dist/src/loop/timers.js';
import { SegmentPool } from '../../dist/src/memory/pool.js';
import { PoolReaders } from '../../dist/src/memory/readers.js';
import { Segment } from '../../dist/src/memory/segment.js';
import { Peer } from '../../dist/src/peer.js';
import { Topics } from '../../dist/src/topics/topics.js';

let loop;

/** What another process would get for its descriptor. */
function mapAgain({ fd }, privately, keepFile) {
  loop ??= addon().loopSocket().handle;
  addon().expectDescriptors(loop);
  addon().transmit(loop, Buffer.of(0), fd);
  addon().receive(loop);
  return addon().takeSegment(loop, privately, keepFile);
}

/** As over a Unix socket, an offer overtakes the frames. One offer in `refusals` cannot be mapped. */
class Exchange {
  /** Every segment that this end has offered or taken. */
  segments = new Set();
  refusals = 3;
  #offers = 0;
  #mapped = new Map();

  constructor(end, ownUser) {
    this.end = end;
    this.ownUser = ownUser;
  }

  offer(id, segment) {
    const { end } = this;
    const mapped = ++this.#offers % this.refusals !== 0;
    this.segments.add(segment);
    const native = mapped && mapAgain(segment, id % 2 === 1, this.ownUser);
    const arrive = () => {
      if (mapped) end.other.exchange.#mapped.set(id, native);
      end.incoming.push(() => end.sink.onMapped(id, mapped));
      return [];
    };
    end.outgoing.unshift({ bytes: 0, arrive });
  }

  take(id) {
    const native = this.#mapped.get(id);
    if (!this.#mapped.delete(id)) return undefined;
    const segment = new Segment(native.size, native, true);
    this.segments.add(segment);
    return segment;
  }
}

/**
 * One end's transport and scheduler. As with an engine, what is written first `move`s into the other process, which
 * acknowledges it, and is only later `deliver`ed to its JavaScript.
 */
class End {
  index = 0;
  scheduler = this;
  holds = 0;
  hold = (change) => {
    this.holds += change;
  };
  tasks = new Tasks();
  timers = new Set();
  outgoing = [];
  incoming = [];
  /** The bytes written here that the other end's JavaScript has not seen. */
  inFlight = 0;
  #slots = new Map();
  #marks = 0;
  #withdrawals = 0;
  #ended = false;

  get arrival() {
    return now();
  }

  set arrival(_) {}

  defer(task) {
    this.tasks.push(task);
  }

  after(milliseconds, action) {
    const timer = { milliseconds, action };
    this.timers.add(timer);
    return () => this.timers.delete(timer);
  }

  catchUp() {
    while (this.deliver());
  }

  start(sink) {
    this.sink = sink;
  }

  frame(kind, tag, payload) {
    const copy = Buffer.from(payload);
    this.#write(copy.length, () => [() => this.other.sink.onFrame(kind, tag, copy)]);
  }

  message(tag, data) {
    this.frame(0, tag, data);
  }

  bulk(slot, bytes, end, done) {
    // The bytes are read as late as an engine might read them.
    this.#write(bytes.length, () => this.other.#receiveBulk(slot, bytes, end), done);
  }

  mark(goodbye) {
    this.#write(0, () => {
      const count = ++this.#marks;
      this.incoming.push(() => this.sink.onAcknowledged(count));
      return goodbye ? [() => this.other.sink.onGoodbye()] : [];
    });
  }

  target(slot, memory) {
    const state = this.#slot(slot);
    if (state.finished === state.delivered) state.target = memory;
  }

  /** Every other time, it goes on writing for a while, as an RDMA device does. */
  withdraw(slot, done) {
    const state = this.#slot(slot);
    const stop = () => {
      if (state.finished === state.delivered) state.target = undefined;
    };
    if (this.#ended || ++this.#withdrawals % 2 === 0) return stop() ?? true;
    state.onWithdrawn = () => {
      state.onWithdrawn = undefined;
      stop();
      done();
    };
    this.incoming.push(() => state.onWithdrawn?.());
    return false;
  }

  commit() {}
  hurry() {}
  settle() {}

  disconnect() {
    for (const end of [this, this.other]) {
      if (end.#ended) continue;
      end.#ended = true;
      end.incoming.push(() => {
        end.sink.onDisconnected('the test cut it');
        end.#giveBack();
      });
    }
  }

  abort() {
    this.disconnect();
    this.catchUp();
  }

  /** These three each take one step, and return whether there was one. */
  move() {
    const item = !this.#ended && this.outgoing.shift();
    if (!item) return false;
    this.other.incoming.push(...item.arrive(), () => (this.inFlight -= item.bytes));
    if (item.done) this.incoming.push(() => item.done(true));
    return true;
  }

  deliver() {
    const event = this.incoming.shift();
    event?.();
    return event !== undefined;
  }

  fireTimer() {
    const [timer] = [...this.timers].sort((a, b) => a.milliseconds - b.milliseconds);
    if (this.timers.delete(timer)) timer.action();
    return timer !== undefined;
  }

  #write(bytes, arrive, done) {
    this.inFlight += bytes;
    this.outgoing.push({ bytes, arrive, done });
  }

  #giveBack() {
    for (const { done } of this.outgoing.splice(0)) done?.(false);
  }

  #slot(slot) {
    if (!this.#slots.has(slot)) this.#slots.set(slot, { received: 0, finished: 0, delivered: 0 });
    return this.#slots.get(slot);
  }

  #receiveBulk(slot, bytes, end) {
    const state = this.#slot(slot);
    const [offset, copy] = [state.received, Buffer.from(bytes)];
    const events = state.target ? [] : [() => this.sink.onChunk(slot, offset, copy)];
    state.target?.set(copy, offset);
    state.received += copy.length;
    if (end === 0) return events;
    const total = state.received;
    Object.assign(state, { received: 0, finished: state.finished + 1, target: undefined });
    const arrived = () => {
      state.onWithdrawn?.();
      state.delivered++;
      this.sink.onArrived(slot, total, end === 1);
    };
    return [...events, arrived];
  }
}

/** What a runtime has for all its peers. */
export class Host {
  handlers = new Handlers();
  holds = 0;

  constructor({ maxLoanBytes = 256 << 20 } = {}) {
    const pools = { maxLoanBytes, checkSize() {}, hold: (change) => (this.holds += change), catchUp() {} };
    this.topics = new Topics(pools);
    this.pool = new SegmentPool('runtime', pools, new PoolReaders());
  }
}

export class MemoryPair {
  /** `hosts` are those of its two ends. `sharing` is false, true, or 'other user'. */
  constructor({
    window = 4 << 20,
    maxMessageSize = 256 << 20,
    maxLoanBytes = 256 << 20,
    sharing = false,
    hosts,
    maxMemory,
  } = {}) {
    this.ends = [new End(), new End()];
    for (const [index, end] of this.ends.entries()) {
      const info = { transport: 'memory', remoteAddress: `end ${1 - index}`, maxMessageSize, remoteWindow: window };
      const terms = {
        ...info,
        info,
        window,
        ownLimit: maxMessageSize,
        maxLoanBytes,
        closeTimeout: 10_000,
      };
      end.other = this.ends[1 - index];
      if (sharing) end.exchange = new Exchange(end, sharing === true);
      const { handlers, topics } = hosts?.[index] ?? new Host({ maxLoanBytes });
      Object.assign(end, { handlers, topics });
      end.budget = new Budget(maxMemory);
      end.connection = new Connection(end, { ...terms, dialled: index === 0 }, end.budget);
      end.peer = new Peer(end.connection, end.handlers, end.topics);
    }
    [this.near, this.far] = this.ends.map(({ peer }) => peer);
  }

  /** Runs until nothing more happens without the clock. An end in `busy` takes data in, but runs no JavaScript. */
  async settle(...busy) {
    for (let quiet = 0; quiet < 3; quiet++) {
      for (const end of this.ends) {
        while (end.move()) quiet = 0;
        if (busy.includes(end)) continue;
        while (end.deliver()) quiet = 0;
        if (end.tasks.run()) quiet = 0;
      }
      Chore.runDue(Infinity);
      await setImmediate();
    }
  }

  /** Resolves as the promise does, moving everything meanwhile. It rejects if that leaves the promise pending. */
  async complete(promise) {
    const tracked = track(promise);
    await this.settle();
    if (tracked.state === 'pending') throw new Error('it is pending, and nothing is left to move');
    return promise;
  }
}

/** An object whose `state`, and `value` or `error`, follow the promise. */
export function track(promise) {
  const tracked = { state: 'pending' };
  promise.then(
    (value) => Object.assign(tracked, { state: 'resolved', value }),
    (error) => Object.assign(tracked, { state: 'rejected', error }),
  );
  return tracked;
}
