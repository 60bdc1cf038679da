// ringlane's own handoff, with assist off so that every descriptor crosses to the progress thread.
import { resolveOptions } from '../../src/base/options.js';
import { Driver } from '../../src/engine/driver.js';
import { Command } from '../../src/protocol/engine-layout.js';
import { DESCRIPTOR_WORDS, type Start } from './queue.js';

export const start: Start = async (onEcho) => {
  const fail = (error: unknown): never => {
    throw error;
  };
  const engine = new Driver(0, resolveOptions({ assist: false }), fail);
  await engine.start(undefined);
  engine.hold(1);
  let echoes: number[] = [];
  const deliver = {
    run(): void {
      const batch = echoes;
      echoes = [];
      for (const number of batch) onEcho(number);
    },
  };
  const id = engine.newId();
  engine.ports.set(id, {
    onCompletion(record): void {
      if (echoes.push(record.view.getInt32(record.start, true)) === 1) engine.defer(deliver);
    },
    onStopped: fail,
  });
  const { handoff } = engine;
  return {
    submit(number: number): void {
      handoff.writer.words[handoff.append(Command.Echo, id, 4 * DESCRIPTOR_WORDS) >> 2] = number;
      engine.commit(4 * DESCRIPTOR_WORDS);
    },
  };
};
