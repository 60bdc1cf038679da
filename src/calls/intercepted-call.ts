// A call's way through the interceptors of the runtime that makes it.
import { checkSignal, checkTimeout } from '../base/arguments.js';
import { callError, type RinglaneError } from '../base/errors.js';
import { ignore } from '../channel/sender.js';
import { now } from '../loop/timers.js';
import { isThenable } from '../loop/turnstile.js';
import { discard, owned, share } from '../memory/claim.js';
import { isLent } from '../memory/lent.js';
import { Loan, loanIn } from '../memory/loan.js';
import { ownCopy } from '../memory/slab.js';
import { blockFor } from './blocking-call.js';
import {
  type Answer,
  type Call,
  type CallInput,
  type Carrier,
  carry,
  deadlock,
  inputOf,
  PromisedAnswer,
  type Reply,
  sizeOf,
} from './call.js';
import { BareItems, CallLoans, toLoan } from './call-loans.js';
import { checkMeta } from './envelope.js';
import { chain, type Interceptors, type OutgoingRequest, toBuffer } from './interceptors.js';
import { isStreamed } from './item-source.js';
import { MappedItems } from './mapped-items.js';

const RESULT = "an interceptor's result";

/** One call, as its interceptors see it. */
class InterceptedCall {
  readonly request: OutgoingRequest<object>;
  readonly loans = new CallLoans();
  private readonly since = now();
  private readonly data: CallInput | undefined;
  private onEnded: (error?: unknown) => void = ignore;

  constructor(
    private readonly call: Call,
    peer: object | undefined,
    given: CallInput | undefined,
  ) {
    const { method, signal } = call;
    this.data = call.given ? this.loans.lend(call.input as Buffer) : given;
    this.request = {
      ...{ method, data: this.data, signal, peer },
      meta: { ...call.meta },
      timeout: call.timeout === Infinity ? undefined : call.timeout,
      ended: new Promise((resolve) => (this.onEnded = resolve)),
    };
  }

  readonly end = (error?: unknown): void => {
    this.loans.end();
    this.onEnded(error);
  };

  /** The call that the interceptors have made of it. `loan` is the one that its data is. */
  attemptFor(changed: OutgoingRequest<object>, loan: Loan | undefined): Call {
    const { call, since } = this;
    const meta = checkMeta(changed.meta);
    checkSignal(changed.signal);
    call.left?.throwIfAborted();
    const same = changed.data === this.data && !call.given;
    const input = loan ? loan.bytes : same ? call.input : inputOf(changed.data);
    return {
      ...{ ...call, since, input },
      given: loan !== undefined,
      size: same ? call.size : sizeOf(input),
      timeout: checkTimeout(changed.timeout),
      meta: Object.keys(meta).length > 0 ? meta : undefined,
      signal: changed.signal,
    };
  }
}

export async function interceptCall(
  steps: Interceptors['call'],
  carrier: Carrier,
  peer: object | undefined,
  call: Call,
  given: CallInput | undefined,
): Promise<Answer> {
  const { left, borrow } = call;
  const intercepted = new InterceptedCall(call, peer, given);
  const { request, loans, end } = intercepted;
  const bare = (answer: Answer): unknown =>
    answer instanceof Loan ? loans.adopt(answer) : new BareItems(answer as AsyncIterable<Loan>);
  const last = (changed: OutgoingRequest<object>): Promise<unknown> => {
    const loan = loanIn(changed.data);
    const attempt = intercepted.attemptFor(changed, loan);
    const answer = loan ? sendLoan(carrier, attempt, loan, loans, changed) : carry(carrier, attempt);
    return borrow ? answer.then(bare) : answer;
  };
  try {
    const result = await chain(steps, request, last);
    if (left && isStreamed(result)) return new MappedItems(result, (item) => toReply(call, item), end);
    const answer = toReply(call, result);
    end();
    return answer;
  } catch (error) {
    end(error === left?.reason ? undefined : error);
    throw error;
  }
}

/**
 * No promise settles while a thread is blocked. So `next` only notes the request, and the call is made once it is known
 * that every interceptor has returned what `next` gave it.
 */
export function interceptBlocking(
  steps: Interceptors['call'],
  carrier: Carrier,
  peer: object | undefined,
  call: Call,
  given: CallInput | undefined,
): Reply {
  const intercepted = new InterceptedCall(call, peer, given);
  const promised = new PromisedAnswer();
  let changed = intercepted.request;
  const step = (at: number, request: OutgoingRequest<object>): unknown => {
    changed = request;
    if (at === steps.length) return promised.promise;
    return steps[at](request, (next = request) => step(at + 1, next) as Promise<never>);
  };
  promised.promise.catch(ignore);
  try {
    const result = step(0, changed);
    if (result !== promised.promise && isThenable(result)) {
      result.then(ignore, ignore);
      const obstacle = 'an interceptor is async, or returns a promise other than the one from next()';
      throw callError(deadlock(call.method, obstacle), false);
    }
    const answer = result === promised.promise ? sendBlocking(carrier, intercepted, changed) : toReply(call, result);
    promised.resolve(answer instanceof Loan ? answer.data : answer);
    intercepted.end();
    return answer;
  } catch (error) {
    promised.reject(error);
    intercepted.end(error);
    throw error;
  }
}

function sendBlocking(carrier: Carrier, intercepted: InterceptedCall, request: OutgoingRequest<object>): Reply {
  const loan = loanIn(request.data);
  const attempt = intercepted.attemptFor(request, loan);
  return blockFor(carrier, { ...attempt, signal: undefined, input: loan ? loan.take() : attempt.input });
}

/** If no handler has seen the loan, the interceptors have it again, and can try once more. */
async function sendLoan(
  carrier: Carrier,
  call: Call,
  loan: Loan,
  loans: CallLoans,
  request: OutgoingRequest<object>,
): Promise<Answer> {
  const input = share(call.input);
  loans.adopt(loan);
  loan.onSending();
  let sending: Promise<Answer> | undefined;
  try {
    sending = carry(carrier, { ...call, input });
    const answer = await sending;
    loan.onSent(true);
    return answer;
  } catch (error) {
    const unseen = !sending || (error as RinglaneError | undefined)?.mayHaveRun === false;
    if (!sending) discard(input);
    loan.onSent(!unseen);
    if (unseen) request.data = loan.data;
    throw error;
  }
}

function toReply({ borrow }: Call, result: unknown = ''): Reply {
  if (borrow) return toLoan(result, RESULT, borrow);
  const loan = loanIn(result);
  const bytes = loan ? owned(loan.take()) : toBuffer(result, RESULT);
  return isLent(bytes) ? ownCopy(bytes) : bytes;
}
