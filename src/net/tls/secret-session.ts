import { hkdfSync } from 'node:crypto';
import { addon, type NativeTlsSession } from '../../addon/addon.js';
import { messageOf, RinglaneError } from '../../base/errors.js';
import type { TlsInfo } from '../../channel/terms.js';
import type { TlsSession } from './session.js';

export function secretError(problem: string): RinglaneError {
  return new RinglaneError('ERR_AUTH', `${problem}; give both ends the same secret`);
}

/** TLS 1.3 with a pre-shared key, which comes from the secret, and an ephemeral exchange. */
export class SecretSession implements TlsSession {
  readonly native: NativeTlsSession;
  info: TlsInfo | undefined;

  constructor(listener: boolean, secret: string, nonces: string) {
    const key = new Uint8Array(hkdfSync('sha256', secret, nonces, 'ringlane psk', 32));
    this.native = addon().openPskSession(listener, key);
  }

  receive(ciphertext: Buffer): Buffer {
    let plaintext: Buffer;
    try {
      plaintext = this.native.decrypt(ciphertext);
    } catch (cause) {
      const reason = messageOf(cause);
      if (/binder|illegal parameter|decrypt error/.test(reason)) throw secretError('the secrets differ');
      throw new RinglaneError('ERR_AUTH', `the TLS 1.3 handshake failed: ${reason}`);
    }
    this.info ??= this.verify();
    return plaintext;
  }

  private verify(): TlsInfo | undefined {
    const { established, keyed, protocol, cipher } = this.native.describe();
    // A listener may pass over the key, and show a certificate in its place.
    if (established && !keyed) throw secretError('it did not prove the secret');
    return established ? { protocol, cipher, subject: undefined } : undefined;
  }
}
