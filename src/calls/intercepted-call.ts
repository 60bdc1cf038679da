// A call's way through the interceptors of the runtime that makes it.
import { checkSignal, checkTimeout } from '../base/arguments.js';
import type { RinglaneError } from '../base/errors.js';
import { ignore } from '../channel/sender.js';
import { now } from '../loop/timers.js';
import { discard, owned, share } from '../memory/claim.js';
import { isLent } from '../memory/lent.js';
import { Loan, loanIn } from '../memory/loan.js';
import { ownCopy } from '../memory/slab.js';
import { type Answer, type Call, type CallInput, type Carrier, inputOf, type Reply, sizeOf } from './call.js';
import { BareItems, CallLoans, toLoan } from './call-loans.js';
import { checkMeta } from './envelope.js';
import { chain, type Interceptors, type OutgoingRequest, toBuffer } from './interceptors.js';
import { isStreamed } from './item-source.js';
import { MappedItems } from './mapped-items.js';

const RESULT = "an interceptor's result";

export async function interceptCall(
  steps: Interceptors['call'],
  carrier: Carrier,
  peer: object | undefined,
  call: Call,
  given: CallInput | undefined,
): Promise<Answer> {
  const { method, signal, left, borrow } = call;
  const since = now();
  const loans = new CallLoans();
  const data = call.given ? loans.lend(call.input as Buffer) : given;
  let onEnded: (error?: unknown) => void = ignore;
  const request: OutgoingRequest<object> = {
    ...{ method, data, signal, peer },
    meta: { ...call.meta },
    timeout: call.timeout === Infinity ? undefined : call.timeout,
    ended: new Promise((resolve) => (onEnded = resolve)),
  };
  const end = (error?: unknown): void => {
    loans.end();
    onEnded(error);
  };
  const bare = (answer: Answer): unknown =>
    answer instanceof Loan ? loans.adopt(answer) : new BareItems(answer as AsyncIterable<Loan>);
  const last = (changed: OutgoingRequest<object>): Promise<unknown> => {
    const meta = checkMeta(changed.meta);
    checkSignal(changed.signal);
    left?.throwIfAborted();
    const loan = loanIn(changed.data);
    const same = changed.data === data && !call.given;
    const input = loan ? loan.bytes : same ? call.input : inputOf(changed.data);
    const attempt: Call = {
      ...{ ...call, since, input },
      given: loan !== undefined,
      size: same ? call.size : sizeOf(input),
      timeout: checkTimeout(changed.timeout),
      meta: Object.keys(meta).length > 0 ? meta : undefined,
      signal: changed.signal,
    };
    const answer = loan ? sendLoan(carrier, attempt, loan, loans, changed) : carrier.send(attempt);
    return borrow ? answer.then(bare) : answer;
  };
  try {
    const result = await chain(steps, request, last);
    if (left && isStreamed(result)) return new MappedItems(result, (item) => toReply(call, item), end);
    const answer = toReply(call, result === undefined ? '' : result);
    end();
    return answer;
  } catch (error) {
    end(error === left?.reason ? undefined : error);
    throw error;
  }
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
    sending = carrier.send({ ...call, input });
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

function toReply({ borrow }: Call, result: unknown): Reply {
  if (borrow) return toLoan(result, RESULT, borrow);
  const loan = loanIn(result);
  const bytes = loan ? owned(loan.take()) : toBuffer(result, RESULT);
  return isLent(bytes) ? ownCopy(bytes) : bytes;
}
