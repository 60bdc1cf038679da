import { userView } from '../memory/loan.js';
import { Claim, Fate, owned } from '../memory/segment.js';

/** Takes one message. A throw is an uncaught exception. */
export type MessageHandler = (data: Buffer, tag: number) => void;

export interface Subscription {
  readonly handler: MessageHandler;
  /** Whether the handler needs its data only until it returns. */
  readonly borrow: boolean;
}

export function deliver({ handler, borrow }: Subscription, data: Buffer, tag: number): void {
  if (!(data instanceof Claim)) handler(data, tag);
  else if (borrow) lend(handler, data, tag);
  else handler(owned(data), tag);
}

function lend(handler: MessageHandler, claim: Claim, tag: number): void {
  try {
    handler(userView(claim), tag);
  } finally {
    claim.end(Fate.Reuse);
  }
}
