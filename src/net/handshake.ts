// The second half of the handshake: the dialler's proof, and the listener's. Each proof covers both nonces and its sender's offer.
import { createHmac, timingSafeEqual } from 'node:crypto';
import { RinglaneError } from '../base/errors.js';
import { protocolError } from '../protocol/frames.js';
import type { HandshakeSocket } from './handshake-socket.js';
import { type Offer, parseOffer } from './offer.js';
import { secretError } from './tls/secret-session.js';

export type Role = 'dialler' | 'listener';

export interface Party {
  readonly role: Role;
  readonly secret: string | undefined;
  /** From the greeting. */
  readonly nonces: string;
  /** The listener's is called only once the dialler has proved itself. It may throw to refuse the connection. */
  makeOffer(): Offer;
}

export async function shakeHands(handshake: HandshakeSocket, party: Party): Promise<{ mine: Offer; theirs: Offer }> {
  const sign = (role: Role, offer: string): Buffer =>
    createHmac('sha256', party.secret ?? '')
      .update(`${role} ${party.nonces} ${offer}`)
      .digest();

  const prove = (): Offer => {
    const mine = party.makeOffer();
    const offer = JSON.stringify(mine);
    handshake.send({ offer, proof: sign(party.role, offer).toString('hex') });
    return mine;
  };
  const verify = (role: Role, { offer, proof }: Record<string, unknown>): Offer => {
    if (typeof offer !== 'string' || typeof proof !== 'string') throw protocolError('it sent no proof');
    const given = Buffer.from(proof, 'hex');
    const expected = sign(role, offer);
    if (given.length !== expected.length || !timingSafeEqual(given, expected)) throw secretError('the secrets differ');
    return parseOffer(offer);
  };

  if (party.role === 'dialler') {
    const mine = prove();
    const answer = await handshake.read();
    if (typeof answer.refusal === 'string') {
      throw new RinglaneError(answer.code === 'ERR_AUTH' ? 'ERR_AUTH' : 'ERR_CONNECT', `it refused: ${answer.refusal}`);
    }
    return { mine, theirs: verify('listener', answer) };
  }
  const message = await handshake.read();
  try {
    const theirs = verify('dialler', message);
    return { mine: prove(), theirs };
  } catch (error) {
    if (error instanceof RinglaneError) handshake.send({ refusal: error.message, code: error.code });
    throw error;
  }
}
