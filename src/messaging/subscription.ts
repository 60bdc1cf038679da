import type { Scope } from '../base/scope.js';
import { isThenable } from '../driver/turnstile.js';
import { lendBuffer, revoke } from '../memory/lent.js';
import { Claim, Fate, owned } from '../memory/segment.js';

/** Takes one message. A throw is an uncaught exception, and a rejection an unhandled one. */
export type MessageHandler = (data: Buffer, tag: number) => unknown;

export interface Subscription {
  readonly handler: MessageHandler;
  readonly scope: Scope;
  /** Whether the handler needs its data only until it has returned, and any promise that it gave has settled. */
  readonly borrow: boolean;
}

/** Returns what the handler did. */
export function deliver({ handler, scope, borrow }: Subscription, data: Buffer, tag: number): unknown {
  if (!(data instanceof Claim)) return scope.run(handler, data, tag);
  return borrow ? lendClaim(scope, handler, data, tag) : scope.run(handler, owned(data), tag);
}

/** Calls `action` once a handler's promise has settled. A rejection stays unhandled. */
export function afterSettled(result: PromiseLike<unknown>, action: () => void): void {
  void Promise.resolve(result).finally(action);
}

function lendClaim(scope: Scope, handler: MessageHandler, claim: Claim, tag: number): void {
  const data = lendBuffer(claim);
  const end = (): void => {
    revoke(data.buffer);
    claim.end(Fate.Reuse);
  };
  let result: unknown;
  try {
    result = scope.run(handler, data, tag);
  } finally {
    if (isThenable(result)) afterSettled(result, end);
    else end();
  }
}
