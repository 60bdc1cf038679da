// What a handler takes and gives, when its caller sends or wants only one message.
import { EMPTY, toBytes } from '../base/bytes.js';
import { RinglaneError } from '../base/errors.js';
import type { Connection } from '../channel/connection.js';
import { ignore } from '../channel/sender.js';
import type { HandlerInput, Method } from './handlers.js';
import { ItemSource, isStreamed } from './item-source.js';

async function* itemsOf(data: Buffer): AsyncGenerator<Buffer> {
  if (data.length > 0) yield data;
}

export function messageInput(data: Buffer, { input }: Method): HandlerInput {
  return input === 'stream' ? itemsOf(data) : data;
}

export function resultBytes(result: unknown, connection: Connection): Uint8Array {
  if (isStreamed(result)) {
    new ItemSource(result).close().catch(ignore);
    throw new RinglaneError('ERR_INVALID_ARGUMENT', "the handler's result is a stream, which only callStream takes");
  }
  const bytes = result === undefined ? EMPTY : toBytes(result, "the handler's result");
  connection.checkSize(bytes.length);
  return bytes;
}
