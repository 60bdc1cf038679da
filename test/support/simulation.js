// Real collective state machines on a pretend network, which delays, reorders and duplicates their messages.
import { Sequencer } from '../../dist/src/group/collective/sequencer.js';
import { range, seeded } from './kit.js';

export class Simulation {
  #events = [];

  constructor({ size, width = 16, direct = true, seed = 1, duplicates = 0 }) {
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
        this.#events.push(() => {
          const bytes = Buffer.from(data);
          const deliver = () => this.ranks[to].receive(rank, tag, signature, Buffer.from(bytes), () => {});
          this.#events.push(deliver, done);
          if (this.random() < duplicates) this.#events.push(deliver);
        });
      };
      const fail = (error) => {
        for (const each of this.ranks) each.stop(error);
      };
      return new Sequencer({ rank, size, width, direct }, { send, fail });
    });
  }

  /** `calls(place)` lists a rank's collectives as [signature, program]. Resolves to each rank's results. */
  run(calls) {
    const results = this.ranks.map(() => []);
    for (const place of this.ranks) {
      const list = calls(place);
      // Each rank starts each collective at a time of its own, so messages also arrive early.
      const startNext = () => {
        results[place.rank].push(place.run(...list.shift()));
        if (list.length > 0) this.#events.push(startNext);
      };
      this.#events.push(startNext);
    }
    const events = this.#events;
    while (events.length > 0) {
      const index = Math.floor(this.random() * events.length);
      [events[index], events[events.length - 1]] = [events.at(-1), events[index]];
      events.pop()();
    }
    return Promise.all(results.map((each) => Promise.all(each)));
  }
}
