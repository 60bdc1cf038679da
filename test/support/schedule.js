// A seeded schedule of what two applications and the network between them may do, and the model that judges it.
import { setImmediate } from 'node:timers/promises';
import { assert, KiB, MiB, pattern, range } from './kit.js';
import { MemoryPair, track } from './memory.js';
import { judgeServices, Services } from './services.js';

const LARGEST = 700 * KiB;
const SIZES = [4, 4, 9, 100, 3000, 64 * KiB, 64 * KiB + 1, 200 * KiB, LARGEST];
const TAGS = [0, 1, 2];

/** Bytes that say which they are. */
function labelled(id, size, shared) {
  const bytes = shared ? Buffer.from(new SharedArrayBuffer(size)) : Buffer.allocUnsafeSlow(size);
  pattern(size, id).copy(bytes);
  bytes.writeUInt32LE(id);
  return bytes;
}

/** One application, and its record of what it did and what came of it. */
class Application {
  sends = [];
  receives = [];
  calls = [];
  streams = [];
  accepted = [];
  /** Flushes and closes, each with how much had been written before it. */
  promises = [];
  aborts = [];
  ran = new Set();
  gates = [];
  /** The outcomes of `loan`, and the loans and borrowed messages that it holds, each with the bytes that it must keep. */
  loans = [];
  held = [];

  constructor(schedule, end) {
    Object.assign(this, { schedule, end, peer: end.peer, pick: schedule.pick });
    const scratch = Buffer.alloc(LARGEST);
    const answer = (data) => {
      assert.ok(!this.ran.has(data.readUInt32LE()), 'a call ran twice');
      this.ran.add(data.readUInt32LE());
      return () => scratch.subarray(0, data.copy(scratch));
    };
    const slow = (data) => new Promise((resolve) => answer(data) && this.gates.push(() => resolve(data)));
    end.handlers.add('quick', (data) => answer(data)());
    end.handlers.add('async', async (data) => answer(data)());
    end.handlers.add('slow', slow, { concurrency: 2 });
    this.services = new Services(this);
  }

  signal() {
    if (this.pick([true, true, false])) return undefined;
    const controller = new AbortController();
    this.aborts.push(controller);
    return controller.signal;
  }

  send() {
    const [id, tag, size] = [this.sends.length, this.pick(TAGS), this.pick(SIZES)];
    if (this.end.connection.refusal) return;
    const data = labelled(id, size, this.pick([false, true]));
    const trying = this.pick([false, false, true]);
    const message = this.pick([data, data, [data.subarray(0, size >> 1), data.subarray(size >> 1)]]);
    const inPlace = () => this.peer.trySendInPlace(size, (target) => data.copy(target), tag);
    if (trying && !this.pick([inPlace, () => this.peer.trySend(message, tag)])()) return;
    if (trying) data.fill(0);
    const sent = trying ? Promise.resolve() : this.peer.send(message, { tag, signal: this.signal() });
    // A send may take in a goodbye, and is then refused like any later one.
    if (!trying && this.end.connection.refusal) return void assert.rejects(sent);
    this.sends.push({ id, tag, size, outcome: track(sent.finally(() => data.fill(0))) });
  }

  loan() {
    const loan = this.peer.loan(this.pick(SIZES), { signal: this.signal() });
    this.loans.push({ outcome: track(loan.then((granted) => this.#hold(granted, 0xee))) });
  }

  /** Sends a loan of its own, or sends a borrowed message back with new bytes. */
  sendHeld() {
    const loan = this.end.connection.refusal ? undefined : this.#takeHeld();
    if (!loan) return;
    const [id, tag, size] = [this.sends.length, this.pick(TAGS), loan.data.length];
    labelled(id, size).copy(loan.data);
    const sent = this.peer.send(loan, { tag, signal: this.signal() });
    this.sends.push({ id, tag, size, outcome: track(sent.finally(loan.release)) });
  }

  release() {
    this.#takeHeld()?.release();
  }

  borrow() {
    this.recv({ tag: this.pick([undefined, ...TAGS]), signal: this.signal(), borrow: true });
  }

  /** Returns a copy of it. */
  #hold(loan, filling) {
    if (filling) loan.data.fill(filling);
    this.held.push({ loan, data: Buffer.from(loan.data) });
    return { data: this.held.at(-1).data, tag: loan.tag };
  }

  #takeHeld() {
    const [{ loan, data } = {}] = this.held.splice(this.pick(range(this.held.length)), 1);
    assert.ok(!loan || data.equals(loan.data), 'a loan changed while it was held');
    return loan;
  }

  /** Gives up a receive just as its message may have been pulled. */
  recvBriefly() {
    const controller = new AbortController();
    this.recv({ tag: this.pick(TAGS), signal: controller.signal });
    while (this.end.move() || this.end.other.deliver());
    controller.abort(new Error('aborted'));
  }

  recvAny() {
    return this.recv({});
  }

  recv({ tag, signal, borrow } = { tag: this.pick([undefined, ...TAGS]), signal: this.signal() }) {
    const into = this.pick([undefined, undefined, Buffer.from(new SharedArrayBuffer(LARGEST))]);
    const receive = { tag, postedAt: this.schedule.tick() };
    const promise = this.peer
      .recv(borrow ? { tag, borrow, signal } : { tag, into, signal })
      .finally(() => (receive.settledAt = this.schedule.tick()));
    receive.outcome = track(borrow ? promise.then((message) => this.#hold(message)) : promise);
    this.receives.push(receive);
    return receive.outcome;
  }

  call() {
    const [id, size, method] = [this.calls.length, this.pick(SIZES), this.pick(['quick', 'async', 'slow', 'absent'])];
    const outcome = track(this.peer.call(method, labelled(id, size), { signal: this.signal() }));
    this.calls.push({ id, size, method, outcome });
  }

  answer() {
    this.gates.shift()?.();
  }

  abort() {
    this.pick(this.aborts.slice(-3))?.abort(new Error('aborted'));
  }

  openStream() {
    if (this.end.connection.workRefusal) return;
    const record = { stream: this.peer.openStream(), id: this.streams.length, written: 0 };
    record.stream.on('error', (error) => (record.error = error));
    this.streams.push(record);
    this.write(record);
  }

  write(record = this.pick(this.streams)) {
    if (!record?.stream.writable) return;
    const end = record.written + this.pick(SIZES);
    record.stream.write(labelled(record.id, end).subarray(record.written));
    record.written = end;
  }

  endStream(record = this.pick(this.streams)) {
    if (record?.stream.writable) record.stream.end();
  }

  destroyStream() {
    const record = this.pick([...this.streams, ...this.accepted]);
    if (record?.stream) record.destroyed = record.stream.destroy();
  }

  acceptStream() {
    const record = { chunks: [] };
    this.accepted.push(record);
    const read = (stream) => {
      record.stream = stream;
      stream.on('data', (chunk) => record.chunks.push(chunk)).on('end', () => (record.ended = true));
      stream.on('error', (error) => (record.error = error));
    };
    const outcome = track(this.peer.acceptStream().then(read));
    this.promises.push({ outcome, sends: 0, streams: [] });
    return outcome;
  }

  flush(promise = this.peer.flush({ signal: this.signal() })) {
    const streams = this.streams.filter(({ stream }) => stream.writableEnded && !stream.destroyed);
    this.promises.push({ outcome: track(promise), sends: this.sends.length, streams });
  }

  close() {
    // After its own destroy, an application's close promises nothing.
    if (!this.destroyed) this.flush(this.peer.close());
  }

  destroy() {
    this.destroyed = true;
    this.peer.destroy();
  }
}

export class Schedule {
  #ticks = 0;

  constructor(random) {
    this.pick = (list) => list[Math.floor(random() * list.length)];
    this.window = this.pick([1, 5000, 100 * KiB, MiB]);
    const [sharing, maxMemory] = [this.pick([true, true, false]), this.pick([Infinity, Infinity, 1, 300 * KiB])];
    this.pair = new MemoryPair({ window: this.window, maxLoanBytes: MiB, sharing, maxMemory });
    this.applications = this.pair.ends.map((end) => new Application(this, end));
  }

  tick() {
    return ++this.#ticks;
  }

  /** Resolves to the outcomes that it saw, so that the test can check that its schedules reach them all. */
  async run(steps) {
    const { pick, applications } = this;
    const traffic = pick([
      ['send', 'send', 'recv', 'abort', 'flush'],
      ['send', 'send', 'send', 'recv', 'recvBriefly', 'abort'],
      ['loan', 'loan', 'sendHeld', 'sendHeld', 'borrow', 'borrow', 'recv', 'release', 'abort'],
      ['loan', 'sendHeld', 'send', 'send', 'borrow', 'recvBriefly', 'release', 'flush'],
      ['call', 'call', 'answer', 'abort', 'flush'],
      ['openStream', 'write', 'endStream', 'acceptStream', 'flush', pick(['write', 'destroyStream'])],
      ['callStream', 'read', 'read', 'answer', 'abort', pick(['leave', 'flush'])],
      ['subscribe', 'publish', 'publish', 'publish', 'read', pick(['leave', 'abort', 'flush', 'closeTopic'])],
      'send recv call callStream subscribe publish read leave answer abort flush'.split(' '),
      'send recv call answer abort openStream write endStream acceptStream destroyStream flush'.split(' '),
    ]);
    const ending = pick([[], [], ['close'], ['close'], ['close', 'timer'], ['close', 'cut'], ['destroy'], ['cut']]);
    for (const step of range(steps)) {
      const application = pick(applications);
      const { end } = application;
      const action = ending.length > 0 && step > steps / 2 && pick(range(8)) === 0 ? pick(ending) : pick(traffic);
      if (action === 'cut') end.disconnect();
      else if (action === 'timer') end.fireTimer();
      else (action in application ? application : application.services)[action]();
      for (const _ of range(pick([0, 0, 1, 5, 40]))) pick(this.pair.ends)[pick(['move', 'deliver'])]();
      if (pick([true, false])) pick(this.pair.ends).tasks.run();
      if (pick([true, false])) await setImmediate();
      this.#checkMemory();
    }
    await this.pair.settle();
    if (ending.length === 0) this.#checkNothingWaits();
    await this.#finish();
    const seen = new Set();
    for (const [index, writer] of applications.entries()) this.#judge(writer, applications[1 - index], seen);
    if (ending.length === 0) {
      for (const { peer } of applications)
        assert.deepEqual([await peer.close(), await peer.closed], [undefined, undefined]);
    }
    return seen;
  }

  #checkMemory() {
    for (const { peer, end } of this.applications) {
      assert.ok(peer.stats().unreadBytes <= this.window + LARGEST + 128, 'unread messages passed the window');
      assert.ok(end.inFlight <= 4 * MiB + 2 * LARGEST, "data in flight passed the connection's window");
    }
  }

  /** With the connection up and all quiet, no receive may be waiting for a message that has been sent. */
  #checkNothingWaits() {
    for (const [index, { sends }] of this.applications.entries()) {
      const { receives } = this.applications[1 - index];
      const taken = new Set(receives.map(({ outcome }) => outcome.value?.data.readUInt32LE()));
      const left = sends.filter(({ id, outcome }) => outcome.state !== 'rejected' && !taken.has(id));
      for (const { tag, outcome } of receives) {
        const message = left.find((send) => (tag ?? send.tag) === send.tag);
        assert.ok(outcome.state !== 'pending' || !message, `a receive for tag ${tag} waits, and has a message`);
      }
    }
  }

  /** Both applications finish their work, and close, while they read all that comes. */
  async #finish() {
    const readers = this.applications.map(() => ({}));
    for (const phase of ['work', 'close', 'timer', 'timer', 'read']) {
      for (const [index, application] of this.applications.entries()) {
        if (phase === 'work') application.services.readAll();
        if (phase === 'close') application.close();
        if (phase === 'timer') application.end.fireTimer();
        for (const record of application.streams) application.endStream(record);
        // What a closing end has refused to wait for can still be there afterwards.
        if (readers[index].acceptStream?.error) readers[index].acceptStream = undefined;
      }
      for (let busy = true; busy; ) {
        await this.pair.settle();
        busy = false;
        for (const [index, application] of this.applications.entries()) {
          busy ||= application.gates.length > 0;
          application.answer();
          for (const action of ['recvAny', 'acceptStream']) {
            if ((readers[index][action]?.state ?? 'resolved') !== 'resolved') continue;
            readers[index][action] = application[action]();
            busy = true;
          }
        }
      }
    }
  }

  #judge(writer, reader, seen) {
    const { sends, receives, calls, promises, loans, end } = writer;
    for (const [what, list] of Object.entries({ sends, receives, calls, promises, loans })) {
      for (const { outcome } of list) {
        assert.notEqual(outcome.state, 'pending', `one of the ${what} never settled`);
        assert.ok(
          !outcome.error || /^ERR_(?!PROTOCOL)|aborted/.test(outcome.error.code ?? outcome.error.message),
          outcome.error,
        );
        seen.add(`${what} ${outcome.error?.code ?? outcome.state}`);
      }
    }
    assert.deepEqual(
      [end.connection.ended, end.holds, end.timers.size, end.connection.multiplexer.channels.size, end.budget.total],
      [true, 0, 0, 0, 0],
    );
    assert.ok(
      !end.connection.failure?.cause && end.connection.failure?.code !== 'ERR_PROTOCOL',
      end.connection.failure,
    );
    while (writer.held.length > 0) writer.release();
    const { loanedBytes, messagesShared } = writer.peer.stats();
    assert.deepEqual([loanedBytes, [...(end.exchange?.segments ?? [])].find(({ native }) => native)], [0, undefined]);
    if (messagesShared > 0) seen.add('shared');
    const delivered = judgeMessages(writer, reader);
    const whole = judgeStreams(writer, reader);
    judgeCalls(writer, reader);
    judgeServices(writer.services, reader.services, seen);
    for (const promise of promises.filter(({ outcome }) => outcome.state === 'resolved')) {
      for (const { id, outcome } of sends.slice(0, promise.sends)) {
        assert.ok(delivered.has(id) || outcome.error?.message === 'aborted', `message ${id} was lost in silence`);
      }
      for (const { id, destroyed, error } of promise.streams) {
        assert.ok(whole.has(id) || destroyed || /destroyed or refused/.test(error), `stream ${id} was lost in silence`);
      }
    }
  }
}

/** Returns the ids that arrived. Each came whole and once, and passed no message that its receive could have had. */
function judgeMessages({ sends }, { receives }) {
  const taken = receives.filter(({ outcome }) => outcome.value);
  for (const receive of taken) {
    const { data, tag } = receive.outcome.value;
    receive.send = sends[data.readUInt32LE()];
    assert.ok(labelled(receive.send.id, receive.send.size).equals(data), 'a message was damaged');
    assert.deepEqual([tag, receive.tag ?? tag], [receive.send.tag, tag]);
    assert.notEqual(receive.send.outcome.error?.message, 'aborted', 'an aborted send arrived');
  }
  for (const [index, first] of taken.entries()) {
    for (const later of taken.slice(index + 1)) {
      const ordered = first.tag === later.tag || first.settledAt < later.postedAt;
      const couldHave = (first.tag ?? later.send.tag) === later.send.tag;
      assert.ok(!ordered || !couldHave || first.send.id < later.send.id, `message ${first.send.id} came out of order`);
    }
  }
  const ids = new Set(taken.map(({ send }) => send.id));
  assert.equal(ids.size, taken.length, 'a message came twice');
  return ids;
}

/** Returns the ids of those that were read to their end, or that the reader gave up by itself. */
function judgeStreams({ streams }, { accepted }) {
  const whole = new Set();
  for (const [index, { chunks, ended, error, destroyed }] of accepted.filter(({ stream }) => stream).entries()) {
    const [bytes, { id, written, stream }] = [Buffer.concat(chunks), streams[index]];
    assert.ok(labelled(id, written).subarray(0, bytes.length).equals(bytes), 'a stream was damaged');
    assert.ok(ended || error || destroyed, 'a stream neither ended nor failed');
    assert.ok(
      !ended || (bytes.length === written && stream.writableEnded),
      "a stream that was cut short emitted 'end'",
    );
    if (ended || destroyed) whole.add(id);
  }
  return whole;
}

function judgeCalls({ calls }, { ran }) {
  for (const { id, size, method, outcome } of calls) {
    if (outcome.value) assert.ok(labelled(id, size).equals(outcome.value), "a caller got another call's answer");
    if (outcome.error?.code === 'ERR_PEER_CLOSED' || outcome.error?.mayHaveRun === false)
      assert.ok(!ran.has(id), 'a call that was said not to have run ran');
    assert.ok(outcome.error?.code !== 'ERR_NO_HANDLER' || method === 'absent');
  }
}
