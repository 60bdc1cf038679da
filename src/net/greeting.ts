// The first half of the handshake: TLS, if there is any, and then a hello each way. It commits neither end to anything.
import { randomBytes } from 'node:crypto';
import { RinglaneError } from '../base/errors.js';
import { type Role, secretError } from './handshake.js';
import { type HandshakeSocket, PROTOCOL_VERSION, protocolError } from './handshake-socket.js';
import type { TlsSession } from './tls/session.js';

/** The first bytes of TLS's alerts and handshakes. */
const TLS_RECORDS = [21, 22];

function mixedError(itHasTls: boolean): RinglaneError {
  const problem = itHasTls ? 'it speaks TLS, and this end plain text' : 'it speaks plain text, and this end TLS';
  return new RinglaneError('ERR_AUTH', `${problem}; give both ends the tls option, or neither`);
}

/** Returns the two nonces, the dialler's first. */
export async function greet(
  handshake: HandshakeSocket,
  role: Role,
  secret: string | undefined,
  openTls: (() => TlsSession) | undefined,
): Promise<string> {
  const nonce = randomBytes(16).toString('hex');
  const hello = (more?: object): void => {
    handshake.sendPreamble();
    handshake.send({ nonce, secret: secret !== undefined, ...more });
  };
  if (role === 'dialler' && openTls) handshake.startTls(openTls());
  else if (role === 'dialler') hello();

  const itHasTls = TLS_RECORDS.includes(await handshake.firstByte());
  if (itHasTls !== (openTls !== undefined)) {
    if (role === 'listener') {
      hello({ tls: !itHasTls });
      // A version without TLS ignores that field, but reads this.
      handshake.send({ refusal: mixedError(!itHasTls).message, code: 'ERR_AUTH' });
    }
    throw mixedError(itHasTls);
  }
  if (openTls) {
    if (role === 'listener') handshake.startTls(openTls());
    await handshake.secured();
    if (role === 'dialler') hello();
  }

  const version = await handshake.readPreamble();
  if (role === 'listener') hello();
  if (version !== PROTOCOL_VERSION) {
    throw protocolError(
      `it speaks version ${version} of the protocol, and this end version ${PROTOCOL_VERSION}; upgrade the older end`,
    );
  }
  const theirs = await handshake.read();
  if (theirs.tls === true && !openTls) throw mixedError(true);
  if (typeof theirs.nonce !== 'string' || theirs.nonce.length !== nonce.length) throw protocolError('it sent no nonce');
  if (theirs.secret && secret === undefined) throw secretError('it has a secret, and this end has none');
  if (!theirs.secret && secret !== undefined) throw secretError('it has no secret, and this end has one');
  return role === 'dialler' ? nonce + theirs.nonce : theirs.nonce + nonce;
}
