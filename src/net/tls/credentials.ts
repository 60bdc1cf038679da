// `node:tls` makes the context, and so decides who is trusted. The checks here only name what it would pass over in
// silence, or report without saying which field is at fault.
import { createPrivateKey, X509Certificate } from 'node:crypto';
import type { SecureContextOptions } from 'node:tls';
import { addon, type NativeTlsContext } from '../../addon/addon.js';
import { messageOf, unlessItThrows } from '../../base/errors.js';
import { invalidTls, type TlsSettings } from '../../base/tls-options.js';
import { tidy } from '../../base/values.js';
import { CertificateSession, nodeTls } from './session.js';

/** There is at least one. */
function certificatesOf(field: string, pem: string): X509Certificate[] {
  const problem = `${field} is not a list of certificates in PEM`;
  const blocks = pem.split(/^(?=-----BEGIN )/m).filter((block) => /^-----BEGIN [\w ]*CERTIFICATE-----/.test(block));
  if (blocks.length === 0) throw invalidTls(`${problem}: no line starts with -----BEGIN CERTIFICATE-----`);
  return blocks.map((block, index) => {
    try {
      return new X509Certificate(block);
    } catch (cause) {
      throw invalidTls(`${problem}: number ${index + 1} is damaged, or has lost a line break`, cause);
    }
  });
}

/** Returns the passphrase as the key has it: tidied, as `openssl` reads it from a file, or exactly as it was given. */
function checkIdentity(key: string, cert: string, given: string): string {
  const [own] = certificatesOf('cert', cert);
  for (const passphrase of new Set([tidy(given), given.replace(/\n$/, ''), given])) {
    const opened = unlessItThrows(() => createPrivateKey({ key, passphrase }));
    if (!opened) continue;
    if (own.checkPrivateKey(opened)) return passphrase;
    throw invalidTls('key is not that of the first certificate in cert');
  }
  throw invalidTls(
    key.includes('ENCRYPTED')
      ? 'key is encrypted, and its passphrase is missing or wrong'
      : 'key is not a private key in PEM',
  );
}

function optionsOf({ key, cert, ca, passphrase = '' }: TlsSettings): SecureContextOptions {
  if (!key !== !cert) throw invalidTls('key and cert go together');
  for (const [index, pem] of ca?.entries() ?? []) certificatesOf(ca?.length === 1 ? 'ca' : `ca[${index}]`, pem);
  const identity = key && cert ? { key, cert, passphrase: checkIdentity(key, cert, passphrase) } : {};
  return { ...identity, ca, minVersion: 'TLSv1.3', maxVersion: 'TLSv1.3', honorCipherOrder: true };
}

function contextOf(options: SecureContextOptions): NativeTlsContext {
  try {
    return addon().createTlsContext(nodeTls().createSecureContext(options));
  } catch (cause) {
    throw invalidTls(`it cannot be used: ${messageOf(cause)}`, cause);
  }
}

/** A runtime's key and certificates. Each connection keeps those that it began with. */
export class Credentials {
  private readonly options: SecureContextOptions;
  private readonly context: NativeTlsContext;

  constructor(readonly settings: TlsSettings) {
    // First, so that an addon that does not load is not taken for a bad option.
    addon();
    this.options = optionsOf(settings);
    this.context = contextOf(this.options);
  }

  get demandsCertificate(): boolean {
    return this.settings.ca !== undefined;
  }

  accept(): CertificateSession {
    return new CertificateSession(this.context, this.demandsCertificate, undefined);
  }

  /** The listener's certificate must have one of `names`, unless `servername` is set. */
  dial(names: readonly string[]): CertificateSession {
    const { ca, servername } = this.settings;
    // `tls.setDefaultCACertificates` may have changed Node's own issuers.
    const context = ca ? this.context : contextOf(this.options);
    return new CertificateSession(context, true, servername ? [servername] : names);
  }
}
