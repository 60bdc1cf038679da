// What a handler takes and gives, when its caller sends or wants only one message.
import { EMPTY, toBytes } from '../base/bytes.js';
import { RinglaneError } from '../base/errors.js';
import type { Connection } from '../channel/connection.js';
import { ignore } from '../channel/sender.js';
import { owned } from '../memory/claim.js';
import type { Loan } from '../memory/loan.js';
import { CallLoans, toLoan } from './call-loans.js';
import type { Invocation } from './dispatcher.js';
import type { HandlerInput, Method } from './handlers.js';
import { ItemSource, isStreamed } from './item-source.js';

async function* itemsOf(data: Buffer, { borrow }: Method): AsyncGenerator<Buffer | Loan> {
  if (data.length > 0) yield borrow ? toLoan(data, 'data', borrow) : data;
}

/** Takes over `message`. */
export function messageInput(message: Buffer, method: Method, call: Invocation): HandlerInput {
  const data = method.borrow ? loansOf(call).lend(message) : owned(message);
  return method.input === 'stream' ? itemsOf(data, method) : data;
}

export function loansOf(call: Invocation): CallLoans {
  call.loans ??= new CallLoans();
  return call.loans;
}

/** For a result that is no loan. */
export function resultBytes(result: unknown, connection: Connection): Uint8Array {
  if (isStreamed(result)) {
    new ItemSource(result).close().catch(ignore);
    throw new RinglaneError('ERR_INVALID_ARGUMENT', "the handler's result is a stream, which only callStream takes");
  }
  const bytes = result === undefined ? EMPTY : toBytes(result, "the handler's result");
  connection.checkSize(bytes.length);
  return bytes;
}
