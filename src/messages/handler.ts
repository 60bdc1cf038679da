import { inEveryScope, type Scope } from '../base/scope.js';
import { isThenable } from '../loop/turnstile.js';
import { Claim, owned } from '../memory/claim.js';
import { lendBuffer, revoke } from '../memory/lent.js';

/** Takes one message. A throw is an uncaught exception, and a rejection an unhandled one. */
export type MessageHandler = (data: Buffer, tag: number) => unknown;

export interface RegisteredHandler {
  readonly handler: MessageHandler;
  readonly scope: Scope;
  /** Whether the handler needs its data only until it has returned, and any promise that it gave has settled. */
  readonly borrow: boolean;
}

/** For data that is no Claim. Returns what the handler did. */
export function callHandler({ handler, scope }: RegisteredHandler, data: Buffer, tag: number): unknown {
  return inEveryScope() ? handler(data, tag) : scope.run(handler, data, tag);
}

export function deliver(registered: RegisteredHandler, data: Buffer, tag: number): void {
  if (data instanceof Claim && registered.borrow) lendClaim(registered, data, tag);
  else callHandler(registered, owned(data), tag);
}

/** Calls `action` once a handler's promise has settled. A rejection stays unhandled. */
export function afterSettled(result: PromiseLike<unknown>, action: () => void): void {
  void Promise.resolve(result).finally(action);
}

function lendClaim(registered: RegisteredHandler, claim: Claim, tag: number): void {
  const data = lendBuffer(claim);
  const end = (): void => {
    revoke(data.buffer);
    claim.end();
  };
  let result: unknown;
  try {
    result = callHandler(registered, data, tag);
  } finally {
    if (isThenable(result)) afterSettled(result, end);
    else end();
  }
}
