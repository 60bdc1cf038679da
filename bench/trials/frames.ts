// A publisher sends one frame at a time to subscribers in processes of their own, and waits until each has answered.
import { fork } from 'node:child_process';
import { createHistogram, performance } from 'node:perf_hooks';
import { createRuntime, type Loan } from 'ringlane';
import { checkTransport, isServer, parameters, percentiles, report, type Sample, WARM_UP_MS } from './trial.js';

const spec = parameters<{ subscribers: number; bytes: number; milliseconds: number; copied?: boolean }>();
const runtime = await createRuntime();

if (isServer) {
  const peer = await runtime.connect(process.argv[4]);
  const frames = peer.subscribe('frames', { borrow: true });
  const answer = Buffer.alloc(1);
  void peer.closed.then(() => process.exit());
  await frames.ready;
  await peer.send(answer);
  for await (const { data, release } of frames) {
    if (data.length !== spec.bytes || data[0] !== data[data.length - 1]) throw new Error('a frame is wrong');
    answer[0] = data[0];
    release();
    peer.trySend(answer);
  }
} else {
  const listener = await runtime.listen();
  const topic = runtime.topic('frames');
  const ordinary = Buffer.alloc(spec.copied ? spec.bytes : 0);
  let [mark, missing] = [0, 0];
  let onAnswered = (): void => {};
  for (let count = 0; count < spec.subscribers; count++) {
    fork(process.argv[1], [process.argv[2], 'server', listener.address]).on('exit', () => process.exit(1));
    const peer = checkTransport(await listener.accept());
    await peer.recv();
    peer.onMessage((answer) => {
      if (answer[0] !== mark) throw new Error('an answer is wrong');
      if (--missing === 0) onAnswered();
    });
  }

  const publishFor = async (milliseconds: number): Promise<Sample> => {
    const histogram = createHistogram();
    for (let now = performance.now(), end = now + milliseconds; now < end; ) {
      const start = performance.now();
      const frame: Loan | undefined = spec.copied ? undefined : await topic.loan(spec.bytes);
      const data = frame?.data ?? ordinary;
      mark = data[0] = data[data.length - 1] = (mark + 1) & 255;
      missing = spec.subscribers;
      topic.publish(frame ?? ordinary);
      await new Promise<void>((resolve) => (onAnswered = resolve));
      now = performance.now();
      histogram.record(Math.ceil((now - start) * 1e6));
    }
    return percentiles(histogram);
  };
  await publishFor(2 * WARM_UP_MS);
  const sample = await publishFor(spec.milliseconds);
  if (!spec.copied && runtime.stats().copiedBytes > 0) throw new Error('a frame was copied');
  report(sample);
}
