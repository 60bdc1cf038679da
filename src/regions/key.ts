// A region's key: its runtime's id, a secret token, and a checksum that tells a damaged key from a dead one.
import { Buffer } from 'node:buffer';
import { createHash, randomBytes } from 'node:crypto';
import { clone, toBytes } from '../base/bytes.js';
import { RinglaneError } from '../base/errors.js';

const OWNER_BYTES = 12;
const TOKEN_BYTES = 16;
const CHECKSUM_BYTES = 4;
const KEY_BYTES = OWNER_BYTES + TOKEN_BYTES + CHECKSUM_BYTES;

function checksum(body: Uint8Array): Buffer {
  return createHash('sha256').update(body).digest().subarray(0, CHECKSUM_BYTES);
}

/** `owner` is the runtime's id, in hex. */
export function newKey(owner: string): { key: Buffer; token: Buffer } {
  const token = clone(randomBytes(TOKEN_BYTES));
  const body = Buffer.concat([Buffer.from(owner, 'hex'), token]);
  return { key: clone(Buffer.concat([body, checksum(body)])), token };
}

/** Throws unless it is a whole key of this owner's. */
export function tokenOf(given: unknown, owner: string, address: string): Buffer {
  const key = toBytes(given, 'key');
  const refuse = (problem: string): RinglaneError => new RinglaneError('ERR_INVALID_KEY', `the key ${problem}`);
  if (key.length !== KEY_BYTES)
    throw refuse(`is malformed: it has ${key.length} bytes, and a region's key has ${KEY_BYTES}`);
  const body = clone(key.subarray(0, -CHECKSUM_BYTES));
  if (!checksum(body).equals(key.subarray(-CHECKSUM_BYTES))) throw refuse('is malformed: its checksum is wrong');
  if (body.toString('hex', 0, OWNER_BYTES) !== owner)
    throw refuse(`is another runtime's, not that of the peer at ${address}`);
  return body.subarray(OWNER_BYTES);
}
