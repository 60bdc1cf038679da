import { X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import type * as Tls from 'node:tls';
import type { NativeTlsContext, NativeTlsSession } from '../../addon/addon.js';
import { messageOf, RinglaneError } from '../../base/errors.js';
import { requireFromPackage } from '../../base/package.js';
import type { TlsInfo } from '../../channel/terms.js';

/** The TLS of one connection during its handshake. */
export interface TlsSession {
  readonly native: NativeTlsSession;
  /** Set once the other end has proved itself. Nothing may be sent before. */
  readonly info: TlsInfo | undefined;
  /** Returns the plaintext. Whether or not it throws, it may leave output for the socket. */
  receive(ciphertext: Buffer): Buffer;
}

/** It is loaded only where there is TLS, because that takes milliseconds. */
export function nodeTls(): typeof Tls {
  return requireFromPackage('node:tls') as typeof Tls;
}

/** One end has refused the other's certificate. */
export class CertificateError extends RinglaneError {
  constructor(problem: string) {
    super('ERR_AUTH', problem);
  }
}

/** From OpenSSL's reasons, the first that matches, to what they mean for this end's own certificate. */
const COMPLAINTS: [RegExp, string][] = [
  [/alert certificate required/, 'it demands a client certificate; give this end tls.key and tls.cert'],
  [/alert certificate expired/, "it says that this end's certificate has expired"],
  [
    /alert unsupported certificate/,
    "it says that this end's certificate is not for this use; see its extendedKeyUsage",
  ],
  [/alert (unknown ca|decrypt error)/, "it does not trust this end's certificate; see its tls.ca"],
  [/alert .*certificate/, "it refuses this end's certificate, which may not be valid yet, or be too weak for it"],
  [/peer did not return a certificate/, 'it has no client certificate, and tls.ca demands one'],
];

function nameOf({ subject, subjectAltName }: X509Certificate): string {
  return [subject?.replaceAll('\n', ', '), subjectAltName].filter(Boolean).join('; ').slice(0, 300);
}

function refused(certificate: X509Certificate, refusal: string, use: string): string {
  const which = `its certificate (${nameOf(certificate)})`;
  if (refusal.includes('expired')) return `${which} expired on ${certificate.validTo}`;
  if (refusal.includes('not yet valid')) return `${which} is not valid until ${certificate.validFrom}`;
  if (refusal.includes('purpose')) return `${which} is not for this use, which is ${use}; see its extendedKeyUsage`;
  if (/self.signed|issuer|first certificate|signature/.test(refusal))
    return `${which} is not trusted: ${refusal}; see tls.ca`;
  return `${which} is refused: ${refusal}`;
}

function checkNames(certificate: X509Certificate, names: readonly string[]): void {
  const fields = certificate.toLegacyObject();
  const mismatches = names.map((name) => nodeTls().checkServerIdentity(name, fields));
  if (!mismatches.every(Boolean)) return;
  const problem = `its certificate (${nameOf(certificate)}) does not match the name ${names.join(' or ')}`;
  const why = messageOf(mismatches[0]).slice(0, 300);
  throw new CertificateError(`${problem}; dial a name that it has, or set tls.servername (${why})`);
}

/** OpenSSL checks the chain, and `node:tls` the name. */
export class CertificateSession implements TlsSession {
  readonly native: NativeTlsSession;
  info: TlsInfo | undefined;
  private readonly names: readonly string[] | undefined;

  /** `names` are those that the other end may have. A listener gives none. */
  constructor(context: NativeTlsContext, verifies: boolean, names: readonly string[] | undefined) {
    this.names = names?.map((name) => name.replace(/\.$|%.*/, ''));
    this.native = context.open(!names, verifies, this.names?.find((name) => !isIP(name)) ?? '');
  }

  receive(ciphertext: Buffer): Buffer {
    let plaintext: Buffer;
    try {
      plaintext = this.native.decrypt(ciphertext);
    } catch (cause) {
      throw this.explain(messageOf(cause));
    }
    this.info ??= this.verify();
    return plaintext;
  }

  private verify(): TlsInfo | undefined {
    const { established, protocol, cipher, certificate: der } = this.native.describe();
    if (!established) return undefined;
    const certificate = der.length > 0 ? new X509Certificate(der) : undefined;
    // OpenSSL lets no dialler get this far without a certificate.
    if (this.names) checkNames(certificate as X509Certificate, this.names);
    return { protocol, cipher, subject: certificate && (certificate.subject ?? '') };
  }

  private explain(reason: string): RinglaneError {
    const { certificate, refusal } = this.native.describe();
    const use = this.names ? 'serverAuth' : 'clientAuth';
    if (refusal && certificate.length > 0)
      return new CertificateError(refused(new X509Certificate(certificate), refusal, use));
    const complaint = COMPLAINTS.find(([pattern]) => pattern.test(reason))?.[1];
    if (complaint) return new CertificateError(`${complaint} (${reason})`);
    return new RinglaneError('ERR_AUTH', `the TLS 1.3 handshake failed: ${refusal || reason}`);
  }
}
