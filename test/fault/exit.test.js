import { assert, MiB, range } from '../support/kit.js';
import { run, test } from '../support/suite.js';

/** These put the heap's limit where a few collections would, and make the compiler as late as a crowded host does. */
const FLAGS = ['--initial-old-space-size=20', '--concurrent-recompilation-delay=300', '--allow-natives-syntax'];

async function receiveAndEnd({ runtime, peer, arg }) {
  const kept = [];
  for (const _ of range(8)) kept.push(await peer.recv());
  if (arg === 'close') await runtime.close();
  // The compiler allocates a number on the heap for each constant that it folds.
  const names = range(100).map((index) => `n${index}`);
  const compile = new Function(`
    const constants = { ${names.map((name, index) => `${name}: ${index}.5`)} };
    const sum = () => ${names.map((name) => `constants.${name}`).join('+')};
    %PrepareFunctionForOptimization(sum); sum(); sum();
    %OptimizeFunctionOnNextCall(sum, 'concurrent'); sum();`);
  compile();
  if (arg === 'exit') process.exit(0);
}

test('a process ends after large messages, though the compiler is still at work', async (t) => {
  const listener = await (await t.runtime()).listen();
  for (const how of ['return', 'close', 'exit']) {
    const { peer, child } = await t.visitor(listener, receiveAndEnd, { arg: how, flags: FLAGS });
    for (const _ of range(8)) await peer.send(Buffer.alloc(3 * MiB));
    assert.deepEqual([how, await child.exited, child.stderr], [how, 0, '']);
  }
}, 10_000);

test('two watches on the end of the event loop each hear of it, and do not keep each other alive', async (t) => {
  const child = t.child(async () => {
    const { writeSync } = await import('node:fs');
    const { watchLoopEnd } = (await internal('addon/addon')).addon();
    for (const name of ['a', 'b']) watchLoopEnd(() => writeSync(1, name));
    await sleep(20);
    writeSync(1, 'slept ');
  });
  assert.match(await child.succeeded(), /^slept (?=.*a)(?=.*b)/);
});

run();
