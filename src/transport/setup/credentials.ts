import { readFileSync } from 'node:fs';
import { messageOf } from '../../base/errors.js';
import { requireFromPackage } from '../../base/package.js';
import { invalidTls, type TlsSettings } from '../../base/tls-options.js';
import { addon, type NativeTlsContext } from '../../ring/addon.js';
import { TlsSession } from './tls-session.js';

function contextOf({ key = '', passphrase = '', cert = '', ca = '' }: TlsSettings): NativeTlsContext {
  if (!key !== !cert) throw invalidTls('key and cert go together');
  try {
    return addon().createTlsContext(key, passphrase, cert, ca);
  } catch (cause) {
    throw invalidTls(messageOf(cause), cause);
  }
}

/** Those that `node:tls` trusts. It is loaded only here, because that takes milliseconds. */
function defaultIssuers(): string {
  const tls = requireFromPackage('node:tls') as { rootCertificates: string[]; getCACertificates?(): string[] };
  if (tls.getCACertificates) return tls.getCACertificates().join('\n');
  const extra = process.env.NODE_EXTRA_CA_CERTS;
  return [...tls.rootCertificates, extra ? readFileSync(extra, 'utf8') : ''].join('\n');
}

/** A runtime's key and certificates. Each connection keeps those that it began with. */
export class Credentials {
  private readonly own: NativeTlsContext;
  private withDefaultIssuers: NativeTlsContext | undefined;

  constructor(readonly settings: TlsSettings) {
    this.own = contextOf(settings);
  }

  get demandsCertificate(): boolean {
    return this.settings.ca !== undefined;
  }

  accept(): TlsSession {
    return new TlsSession(this.own, this.demandsCertificate, undefined);
  }

  /** The listener's certificate must have one of `names`, unless `servername` is set. */
  dial(names: readonly string[]): TlsSession {
    const { ca, servername } = this.settings;
    if (ca === undefined) this.withDefaultIssuers ??= contextOf({ ...this.settings, ca: defaultIssuers() });
    return new TlsSession(this.withDefaultIssuers ?? this.own, true, servername ? [servername] : names);
  }
}
