// Hello, hello, the dialler's proof, the listener's proof. Each proof covers both nonces and its sender's offer.
import { createHmac, randomBytes, timingSafeEqual } from 'node:crypto';
import { RinglaneError } from '../../base/errors.js';
import { type HandshakeSocket, PROTOCOL_VERSION, protocolError } from './handshake-socket.js';
import { type Offer, parseOffer } from './offer.js';

export type Role = 'dialler' | 'listener';

export interface Party {
  readonly role: Role;
  readonly secret: string | undefined;
  /** The listener's is called only once the dialler has proved itself. It may throw to refuse the connection. */
  makeOffer(): Offer;
}

function authError(problem: string): RinglaneError {
  return new RinglaneError('ERR_AUTH', `${problem}; give both ends the same secret`);
}

/** Returns the two nonces, the dialler's first. */
async function greet(handshake: HandshakeSocket, { role, secret }: Party): Promise<string> {
  const nonce = randomBytes(16).toString('hex');
  const hello = (): void => {
    handshake.sendPreamble();
    handshake.send({ nonce, secret: secret !== undefined });
  };
  if (role === 'dialler') hello();
  const version = await handshake.readPreamble();
  if (role === 'listener') hello();
  if (version !== PROTOCOL_VERSION) {
    throw protocolError(
      `it speaks version ${version} of the protocol, and this end version ${PROTOCOL_VERSION}; upgrade the older end`,
    );
  }
  const theirs = await handshake.read();
  if (typeof theirs.nonce !== 'string' || theirs.nonce.length !== nonce.length) throw protocolError('it sent no nonce');
  if (theirs.secret && secret === undefined) throw authError('it has a secret, and this end has none');
  if (!theirs.secret && secret !== undefined) throw authError('it has no secret, and this end has one');
  return role === 'dialler' ? nonce + theirs.nonce : theirs.nonce + nonce;
}

export async function shakeHands(handshake: HandshakeSocket, party: Party): Promise<{ mine: Offer; theirs: Offer }> {
  const nonces = await greet(handshake, party);
  const sign = (role: Role, offer: string): Buffer =>
    createHmac('sha256', party.secret ?? '')
      .update(`${role} ${nonces} ${offer}`)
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
    if (given.length !== expected.length || !timingSafeEqual(given, expected)) throw authError('the secrets differ');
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
