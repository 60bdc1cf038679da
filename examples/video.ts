// Passes 4K video frames from a camera, through a filter that draws on them, to two viewers. Each frame is a loan, so all
// four processes work on the same memory, and only references travel.
//   node dist/examples/video.js
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { createRuntime, type Overflow } from 'ringlane';

const [WIDTH, HEIGHT, FRAMES] = [3840, 2160, 120];
const WHITE = 0xffffffff;
const runtime = await createRuntime();
const pixelsOf = (data: Buffer): Uint32Array => new Uint32Array(data.buffer, data.byteOffset, WIDTH * HEIGHT);

async function camera(address: string): Promise<void> {
  const filter = runtime.client(address);
  for (let number = 0; number < FRAMES; number++) {
    const frame = await runtime.loan(4 * WIDTH * HEIGHT);
    pixelsOf(frame.data).fill(number);
    await filter.call('draw', frame, { timeout: 10_000 });
  }
}

async function filter(): Promise<void> {
  const { address } = await runtime.listen();
  const topic = runtime.topic('frames');
  const draw = (data: Buffer): Promise<void> => {
    pixelsOf(data).fill(WHITE, 0, 40 * WIDTH);
    topic.publish(data);
    // The camera waits for a viewer that wants every frame, and not for one that skips.
    return topic.drain();
  };
  runtime.handle('draw', draw, { borrow: true });
  for (const overflow of ['error', 'latest'])
    await once(fork(process.argv[1], ['viewer', address, overflow]), 'message');
  await once(fork(process.argv[1], ['camera', address]), 'exit');
}

async function viewer(address: string, overflow: Overflow): Promise<void> {
  const frames = (await runtime.connect(address)).subscribe('frames', { borrow: true, overflow });
  await frames.ready.then(() => process.send?.('ready'));
  let [number, right] = [-1, 0];
  for await (const { data, dropped, release } of frames) {
    number += dropped + 1;
    if (pixelsOf(data)[0] === WHITE && pixelsOf(data).at(-1) === number) right++;
    release();
  }
  console.log(`viewer with '${overflow}': ${right} right frames of ${number + 1}`);
}

const [stage = 'filter', address, overflow] = process.argv.slice(2);
await (stage === 'camera' ? camera(address) : stage === 'viewer' ? viewer(address, overflow as Overflow) : filter());
console.log(`${stage}: copied ${runtime.stats().copiedBytes} bytes`);
await runtime.close();
