// The first half of the handshake: a hello each way, inside TLS if there are certificates, or else followed by TLS if there is a
// secret. It commits neither end to anything.
import { randomBytes } from 'node:crypto';
import { RinglaneError } from '../base/errors.js';
import { protocolError } from '../protocol/frames.js';
import type { Role } from './handshake.js';
import { type HandshakeSocket, PROTOCOL_VERSION } from './handshake-socket.js';
import { SecretSession, secretError } from './tls/secret-session.js';
import type { TlsSession } from './tls/session.js';
import { isLocal } from './users.js';

export interface Greeter {
  readonly role: Role;
  readonly secret: string | undefined;
  readonly insecure: boolean;
  /** Set if this end has the `tls` option. */
  readonly openTls: (() => TlsSession) | undefined;
}

/** The first bytes of TLS's alerts and handshakes. */
const TLS_RECORDS = [21, 22];

function mixedError(itHasTls: boolean): RinglaneError {
  const problem = itHasTls ? 'it speaks TLS, and this end plain text' : 'it speaks plain text, and this end TLS';
  return new RinglaneError('ERR_AUTH', `${problem}; give both ends the tls option, or neither`);
}

/** Returns the two nonces, the dialler's first. */
export async function greet(handshake: HandshakeSocket, { role, secret, insecure, openTls }: Greeter): Promise<string> {
  const nonce = randomBytes(16).toString('hex');
  // Even a local address may be a forward to another host.
  const encrypts = secret !== undefined && !insecure && 'host' in handshake.ends.remote;
  const hello = (): void => {
    handshake.sendPreamble();
    handshake.send({ nonce, secret: secret !== undefined, encrypts, tls: openTls !== undefined });
  };
  if (role === 'dialler' && openTls) handshake.startTls(openTls());
  else if (role === 'dialler') hello();

  const itHasTls = TLS_RECORDS.includes(await handshake.firstByte());
  if (itHasTls !== (openTls !== undefined)) {
    if (role === 'listener') hello();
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
  const nonces = role === 'dialler' ? nonce + theirs.nonce : theirs.nonce + nonce;
  // One that cannot encrypt goes on in the clear, and must then show that it is on this host: see establish.ts.
  handshake.plain = theirs.plain === true;
  if (handshake.plain && !isLocal(handshake.ends))
    throw new RinglaneError('ERR_AUTH', 'it cannot encrypt, and is not on this host');
  if (secret !== undefined && !openTls && !handshake.plain && (encrypts || theirs.encrypts === true)) {
    handshake.startTls(new SecretSession(role === 'listener', secret, nonces));
    await handshake.secured();
  }
  return nonces;
}
