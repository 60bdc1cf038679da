import { throwIfAborted } from '../base/abort.js';
import { callError, RinglaneError } from '../base/errors.js';
import { type Answer, type Call, type Carrier, timedOut, timeLeft } from '../calls/call.js';
import { ItemSource } from '../calls/item-source.js';
import { now } from '../loop/timers.js';
import { discard, share } from '../memory/claim.js';
import type { Backends } from './backends.js';
import type { Backend } from './subchannel.js';

/** A call that kills whoever runs it must not go on to kill every server. */
const MOST_RUNS = 5;

/** Gives each call to a server, and to another if that is safe. */
export class Failover implements Carrier {
  /** Calls that wait for a server now. */
  waiting = 0;
  /** How often a call went on after an attempt that never ran, and after one that may have. */
  moved = 0;
  repeated = 0;

  constructor(private readonly backends: Backends) {}

  send(call: Call): Promise<Answer> {
    const backend = this.backends.pick();
    const answer = backend && attempt(backend, call);
    if (call.since === 0 && call.timeout !== Infinity) call.since = now();
    const outcome = answer
      ? answer.catch((error: unknown) => this.persist(call, { backend, error }))
      : this.persist(call, undefined);
    // The client keeps a claim of its own on a loan, for the next server.
    const letGo = (): void => discard(call.input);
    if (call.given) outcome.then(letGo, letGo);
    return outcome;
  }

  private async persist(call: Call, first: FailedAttempt | undefined): Promise<Answer> {
    const { backends } = this;
    const tried = new Set<Backend>();
    const pick = (): Backend | undefined => backends.pick(tried) ?? backends.pick();
    let runs = 0;
    try {
      for (let failure = first; ; ) {
        if (failure && !this.mayGoOn(call, failure, tried.add(failure.backend), runs)) throw failure.error;
        const ran = (failure?.error as RinglaneError | undefined)?.mayHaveRun === true;
        if (ran) runs++;
        let backend = pick();
        for (; !backend; backend = pick()) await this.wait(call);
        // Nothing may come between the choice and the attempt, or a burst of calls would all find one server idle.
        for (const signal of [call.signal, call.left]) throwIfAborted(signal);
        if (timeLeft(call) <= 0) throw timedOut(call, false);
        if (failure) this[ran ? 'repeated' : 'moved']++;
        try {
          return await attempt(backend, call);
        } catch (error) {
          failure = { backend, error };
        }
      }
    } catch (error) {
      // The last attempt speaks for the earlier ones too.
      const understated = runs > 0 && error instanceof RinglaneError && error.mayHaveRun === false && !isAborted(call);
      throw understated ? callError(error, true) : error;
    }
  }

  private mayGoOn(call: Call, { backend, error }: FailedAttempt, tried: Set<Backend>, runs: number): boolean {
    const { input } = call;
    if (!(error instanceof RinglaneError) || error.mayHaveRun === undefined || error.code === 'ERR_TIMEOUT')
      return false;
    if (isAborted(call) || (input instanceof ItemSource && input.touched) || this.backends.closed) return false;
    // A handler may have changed a loan where it lay.
    if (error.mayHaveRun) return call.idempotent && !call.given && error.code !== 'ERR_REMOTE' && runs + 1 < MOST_RUNS;
    // A server that is still there lacks the handler. Others may have it, but none is waited for.
    return backend.connection.workRefusal !== undefined || this.backends.ready.some((other) => !tried.has(other));
  }

  private async wait(call: Call): Promise<void> {
    const { backends } = this;
    const late = (): RinglaneError => backends.timedOut(`the call of '${call.method}'`, call.timeout);
    this.waiting++;
    try {
      await backends.change(undefined, { signals: [call.signal, call.left], timeout: timeLeft(call), late });
    } catch (error) {
      throw isAborted(call) ? error : callError(error as RinglaneError, false);
    } finally {
      this.waiting--;
    }
  }
}

interface FailedAttempt {
  readonly backend: Backend;
  readonly error: unknown;
}

function isAborted({ signal, left }: Call): boolean {
  return signal?.aborted === true || left?.aborted === true;
}

function attempt({ calls }: Backend, call: Call): Promise<Answer> {
  const own = call.given ? { ...call, input: share(call.input) } : call;
  try {
    return calls.send(own);
  } catch (error) {
    discard(own.input);
    return Promise.reject(error);
  }
}
