// Under scripts/sanitize, LeakSanitizer judges these processes as they end. Elsewhere they only have to end cleanly.
import { assert, createRuntime, KiB, MiB, pattern, range } from '../support/kit.js';
import { ROOT } from '../support/processes.js';
import { run, SANITIZED, test, testEachMode } from '../support/suite.js';

const env = {
  ASAN_OPTIONS: `${process.env.ASAN_OPTIONS}:detect_leaks=1:log_path=stderr`,
  LSAN_OPTIONS: `suppressions='${ROOT}test/native/leaks.supp':print_suppressions=0`,
};

const everyEnding = async ({ arg: options }) => {
  for (const stop of ['close', 'destroy']) {
    const runtimes = [await createRuntime({ ...options, ringSize: 4 * KiB }), await createRuntime(options)];
    const listener = await runtimes[0].listen();
    for (const ending of ['close', 'destroy', undefined]) {
      const [near, far] = await Promise.all([runtimes[1].connect(listener.address), listener.accept()]);
      const sends = [100, 60 * KiB, 2 * MiB].map((size) => near.send(pattern(size)).catch(() => {}));
      const loan = await near.loan(MiB);
      sends.push(near.send(loan).catch(loan.release));
      (await far.recv({ borrow: true })).release();
      await Promise.all([ending && near[ending](), ...sends]);
    }
    for (const delay of range(12)) {
      await runtimes[1].connect(listener.address, { signal: AbortSignal.timeout(2 * delay) }).catch(() => {});
    }
    for (const runtime of runtimes) await runtime[stop]()?.catch(() => {});
  }
};

testEachMode('connections and runtimes that are closed, destroyed or aborted leak no native memory', async (t) => {
  const child = t.child(everyEnding, { arg: t.options, env });
  assert.deepEqual([await child.exited, child.stderr], [0, '']);
});

if (SANITIZED) {
  test('the check fails for a program that leaks', async (t) => {
    const program = `${t.directory()}/leak`;
    const compiler = t.start(['cc', '-x', 'c', '-o', program, '-']);
    compiler.process.stdin.end('#include <stdlib.h>\nint main(void) { for (int i = 0; i < 9; i++) malloc(99); }');
    await compiler.succeeded();
    const leaky = t.start([program], { env });
    assert.notEqual(await leaky.exited, 0);
    assert.match(leaky.stderr, /detected memory leaks/);
  });
}

run();
