import { callError, RinglaneError } from '../base/errors.js';
import { now } from '../loop/timers.js';
import { discard } from '../memory/claim.js';
import {
  type Answer,
  type Call,
  type CallHandle,
  type CallSink,
  type Carrier,
  deadlock,
  isStreaming,
  type Reply,
  timeLeft,
} from './call.js';

/** How often a blocked thread looks for an obstacle. */
const LOOK_MS = 50;
/** Nobody can tell whether a handler needs the call that it has made. One that has not finished after this long seems to. */
const OBSTACLE_MS = 1000;

class AwaitedAnswer implements CallSink {
  answer: Answer | undefined = undefined;
  failure: { error: unknown } | undefined = undefined;
  readonly isDone = (): boolean => this.answer !== undefined || this.failure !== undefined;

  resolve(answer: Answer): void {
    this.answer = answer;
  }

  reject(error: unknown): void {
    this.failure = { error };
  }
}

function start(carrier: Carrier, call: Call, sink: CallSink): CallHandle {
  if (isStreaming(call))
    throw new RinglaneError('ERR_INVALID_ARGUMENT', 'data is a stream, which callSync cannot read');
  try {
    return carrier.start(call, sink);
  } catch (error) {
    discard(call.input);
    throw error;
  }
}

/** Makes a unary call, and blocks until it has ended. It takes over a loan, even if it throws. */
export function blockFor(carrier: Carrier, call: Call): Reply {
  const awaited = new AwaitedAnswer();
  const handle = start(carrier, call, awaited);
  if (call.since === 0 && call.timeout !== Infinity) call.since = now();
  for (let clearAt = Number.NaN; !awaited.isDone(); ) {
    handle.block(awaited.isDone, Math.min(timeLeft(call), LOOK_MS));
    if (awaited.isDone()) break;
    const { obstacle } = handle;
    if (!obstacle || Number.isNaN(clearAt)) clearAt = now();
    if (timeLeft(call) <= 0) handle.giveUp();
    else if (obstacle && now() - clearAt >= OBSTACLE_MS)
      handle.giveUp(callError(deadlock(call.method, obstacle), true));
  }
  if (awaited.failure) throw awaited.failure.error;
  return awaited.answer as Reply;
}
