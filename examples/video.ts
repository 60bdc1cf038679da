// Passes 4K video frames from a camera, through a process that draws on them, to a display. Each frame is a loan, so all
// three work on the same memory, and only references travel.
//   node dist/examples/video.js
import { fork } from 'node:child_process';
import { createRuntime, type Peer } from 'ringlane';

const [WIDTH, HEIGHT] = [3840, 2160];
const FRAME_BYTES = 4 * WIDTH * HEIGHT;
const FRAMES = 120;
const BANNER_ROWS = 40;
const WHITE = 0xffffffff;

// The camera waits while four frames are on their way, so a slow display slows it down and nothing piles up.
const runtime = await createRuntime({ maxLoanBytes: '128MiB', window: '128MiB' });

function pixelsOf(data: Buffer): Uint32Array {
  return new Uint32Array(data.buffer, data.byteOffset, WIDTH * HEIGHT);
}

function report(stage: string, peer: Peer): void {
  console.log(`${stage}: ${peer.stats().messagesShared} of ${FRAMES} frames sent by reference`);
}

/** Starts the stage that feeds this one. */
async function startStage(stage: string): Promise<Peer> {
  const listener = await runtime.listen();
  fork(process.argv[1], [stage, listener.address]);
  return listener.accept();
}

async function camera(address: string): Promise<void> {
  const next = await runtime.connect(address);
  for (let number = 0; number < FRAMES; number++) {
    const frame = await next.loan(FRAME_BYTES);
    pixelsOf(frame.data).fill(number);
    await next.send(frame, { tag: number });
  }
  // A frame can go on by reference only while its lender is connected.
  await next.recv();
  report('camera', next);
}

async function overlay(address: string): Promise<void> {
  const [source, next] = await Promise.all([startStage('camera'), runtime.connect(address)]);
  for (let count = 0; count < FRAMES; count++) {
    const frame = await source.recv({ borrow: true });
    pixelsOf(frame.data).fill(WHITE, 0, BANNER_ROWS * WIDTH);
    // It goes back to the camera when the display releases it.
    await next.send(frame, { tag: frame.tag });
  }
  await next.recv();
  report('overlay', next);
  await source.send('done');
}

async function display(): Promise<void> {
  const source = await startStage('overlay');
  let [right, start] = [0, 0];
  for (let count = 0; count < FRAMES; count++) {
    const frame = await source.recv({ borrow: true });
    const pixels = pixelsOf(frame.data);
    if (pixels[0] === WHITE && pixels[BANNER_ROWS * WIDTH] === frame.tag && pixels.at(-1) === count) right++;
    frame.release();
    start ||= performance.now();
  }
  const rate = Math.round(((FRAMES - 1) * 1000) / (performance.now() - start));
  console.log(
    `display: ${FRAMES} frames of ${(FRAME_BYTES / 2 ** 20).toFixed(1)} MiB, ${right} right, ${rate} a second`,
  );
  await source.send('done');
}

const [stage, address] = process.argv.slice(2);
await (stage === 'camera' ? camera(address) : stage === 'overlay' ? overlay(address) : display());
await runtime.close();
