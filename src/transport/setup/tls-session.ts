import { X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import { EMPTY } from '../../base/bytes.js';
import { messageOf, RinglaneError } from '../../base/errors.js';
import type { NativeTlsContext, NativeTlsSession } from '../../ring/addon.js';

/** What TLS settled for a connection. */
export interface TlsInfo {
  /** Always `TLSv1.3`. */
  protocol: string;
  cipher: string;
  /** Of the other end's certificate, such as `CN=api`, with a line for each attribute. Undefined if it showed none. */
  subject: string | undefined;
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
  [/alert .*(certificate|unknown ca|decrypt error)/, "it does not trust this end's certificate; see its tls.ca"],
  [/peer did not return a certificate/, 'it has no client certificate, and tls.ca demands one'],
];

function nameOf({ subject, subjectAltName }: X509Certificate): string {
  return [subject?.replaceAll('\n', ', '), subjectAltName].filter(Boolean).join('; ').slice(0, 300);
}

function refused(certificate: X509Certificate, refusal: string): string {
  const which = `its certificate (${nameOf(certificate)})`;
  if (refusal.includes('expired')) return `${which} expired on ${certificate.validTo}`;
  if (refusal.includes('not yet valid')) return `${which} is not valid until ${certificate.validFrom}`;
  return `${which} is not trusted: ${refusal}; see tls.ca`;
}

/** The TLS of one connection during its handshake. OpenSSL checks the chain, and this checks the name. */
export class TlsSession {
  readonly native: NativeTlsSession;
  /** Set once the other end's certificate has passed. Nothing may be sent before. */
  info: TlsInfo | undefined;
  private readonly names: readonly string[] | undefined;

  /** `names` are those that the other end may have. A listener gives none. */
  constructor(context: NativeTlsContext, verifies: boolean, names: readonly string[] | undefined) {
    this.names = names?.map((name) => name.replace(/\.$|%.*/, ''));
    this.native = context.open(!names, verifies, this.names?.find((name) => !isIP(name)) ?? '');
  }

  /** Returns the plaintext. Whether or not it throws, it may leave output for the socket. */
  receive(ciphertext: Buffer = EMPTY): Buffer {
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
    const matches = (name: string): unknown =>
      isIP(name) ? certificate?.checkIP(name) : certificate?.checkHost(name, { partialWildcards: false });
    if (this.names && !this.names.some(matches)) {
      const which = `its certificate (${certificate && nameOf(certificate)})`;
      throw new CertificateError(
        `${which} does not match the name ${this.names.join(' or ')}; dial a name that it has, or set tls.servername`,
      );
    }
    return { protocol, cipher, subject: certificate && (certificate.subject ?? '') };
  }

  private explain(reason: string): RinglaneError {
    const { certificate, refusal } = this.native.describe();
    if (refusal && certificate.length > 0)
      return new CertificateError(refused(new X509Certificate(certificate), refusal));
    const complaint = COMPLAINTS.find(([pattern]) => pattern.test(reason))?.[1];
    if (complaint) return new CertificateError(`${complaint} (${reason})`);
    return new RinglaneError('ERR_AUTH', `the TLS 1.3 handshake failed: ${refusal || reason}`);
  }
}
