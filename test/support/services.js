// One application's streaming calls and subscriptions in a seeded schedule, and the model that judges them.
import { assert, KiB, range } from './kit.js';

const SIZES = [4, 4, 4, 3000, 20 * KiB, 70 * KiB];

function numbered(number, size) {
  const item = Buffer.alloc(size, number);
  item.writeUInt32LE(number);
  return item;
}

export class Services {
  /** Calls and subscriptions, each with what has been read of it, and how it ended. */
  loops = [];
  ran = new Set();
  /** Generators and inputs that have begun and have not run their `finally`. */
  open = 0;
  #published = 0;

  constructor(application) {
    Object.assign(this, { application, peer: application.peer, pick: application.pick });
    const services = this;
    // It gives back the items that it is sent, or else makes as many as `meta` asks for.
    async function* answer(input, { meta: { id, count, ending } }) {
      assert.ok(!services.ran.has(id), 'a streaming call ran twice');
      services.ran.add(id);
      yield* ending === 'echo' ? input : services.#items(Number(count));
      if (ending === 'throw') throw new Error('thrown');
    }
    application.end.handlers.add('items', answer, { input: 'stream', concurrency: 3 });
  }

  async *#items(count) {
    this.open++;
    try {
      for (const number of range(count)) {
        if (this.pick(range(5)) === 0) await new Promise((resolve) => this.application.gates.push(resolve));
        yield numbered(number, this.pick(SIZES));
      }
    } finally {
      this.open--;
    }
  }

  callStream() {
    const [id, count, ending] = [String(this.loops.length), this.pick([0, 1, 8]), this.pick(['end', 'throw', 'echo'])];
    const options = { meta: { id, count: String(count), ending }, signal: this.application.signal() };
    const items = this.peer.callStream(
      'items',
      ending === 'echo' ? this.#items(count) : numbered(0, this.pick(SIZES)),
      options,
    );
    this.loops.push({ kind: 'call', id, count, ending, items, read: [] });
  }

  subscribe() {
    const overflow = this.pick(['drop-oldest', 'latest', 'error']);
    const items = this.peer.subscribe('t', { overflow, limit: this.pick([1, 3]), signal: this.application.signal() });
    this.loops.push({ kind: 'subscription', overflow, items, read: [] });
  }

  publish() {
    for (const _ of range(this.pick([1, 5])))
      this.application.end.topics.open('t').publish(numbered(this.#published++, this.pick(SIZES)));
  }

  closeTopic() {
    this.application.end.topics.close();
  }

  /** Several reads may wait at once. They count in the order in which they began. */
  async read(loop = this.pick(this.loops)) {
    if (!loop) return;
    loop.reads = Promise.allSettled([loop.items.next(), loop.reads]).then(([{ value: result, reason: error }]) => {
      if (error) Object.assign(loop, { error, outcome: error.code ?? error.message });
      else if (result.done) loop.outcome ??= 'done';
      else loop.read.push(result.value);
    });
    await loop.reads;
  }

  leave() {
    const loop = this.pick(this.loops);
    if (loop) loop.outcome ??= 'left';
    loop?.items.return();
  }

  readAll() {
    this.loops.map(async (loop) => {
      while (!loop.outcome) await this.read(loop);
    });
  }
}

export function judgeServices({ loops, open, peer }, { ran }, seen) {
  const { callsPending, callsRunning, callsWaiting, subscriptions, subscribers } = peer.stats();
  assert.deepEqual([open, callsPending, callsRunning, callsWaiting, subscriptions, subscribers], [0, 0, 0, 0, 0, 0]);
  for (const { kind, id, count, ending, overflow, read, outcome, error } of loops) {
    assert.match(String(outcome), /^(done|left|aborted|ERR_(?!PROTOCOL).*)$/, error ?? `a ${kind} never ended`);
    seen.add(`${kind} ${outcome}`);
    let next = kind === 'call' ? 0 : undefined;
    for (const item of read) {
      const { data, dropped } = kind === 'call' ? { data: item, dropped: 0 } : item;
      const number = data.readUInt32LE();
      assert.ok(numbered(number, data.length).equals(data), 'an item was damaged');
      assert.equal(number, (next ?? number - dropped) + dropped, 'an item was lost in silence, or came out of order');
      if (dropped > 0) assert.notEqual(seen.add('dropped') && overflow, 'error');
      next = number + 1;
    }
    if (kind !== 'call') continue;
    if (outcome === 'done' || outcome === 'ERR_REMOTE')
      assert.deepEqual([read.length, outcome === 'ERR_REMOTE'], [count, ending === 'throw'], error);
    if (error?.mayHaveRun === false) assert.ok(!ran.has(id), 'a streaming call that was said not to have run ran');
  }
}
