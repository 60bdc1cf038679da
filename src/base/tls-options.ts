import { readFileSync } from 'node:fs';
import { viewBytes } from './bytes.js';
import { messageOf, RinglaneError, show } from './errors.js';
import { textOf, tidy } from './values.js';

type Pem = string | ArrayBufferView;

/**
 * The `tls` option of {@link createRuntime}, with the meanings that `node:tls` gives these names. PEM may have byte
 * order marks and either line ending. A damaged certificate is refused, with its place in the list.
 *
 * ringlane uses the context of `tls.createSecureContext`, and `tls.checkServerIdentity` for names. So
 * `--use-openssl-ca`, `NODE_EXTRA_CA_CERTS`, `tls.setDefaultCACertificates` and `--tls-cipher-list` apply as they do
 * there. `NODE_TLS_REJECT_UNAUTHORIZED` does not.
 *
 * A certificate that is expired, untrusted or misnamed, and TLS meeting plain text, are each an `ERR_AUTH` that says
 * so. The connecting end gets it, and does not retry. The listener shows it under `NODE_DEBUG=ringlane`.
 */
export interface TlsOptions {
  /** This end's private key, in PEM. A listener needs it. */
  key?: Pem;
  /** For a key that is encrypted. It may be a file's contents, with its last newline. */
  passphrase?: string | ArrayBufferView;
  /**
   * This end's certificate, and then any intermediate ones, in PEM.
   *
   * A rank's certificate must have the rank's IP address, its host's name or its `host` option, or else rank 0's name.
   * Two ranks that refuse each other's go through the relay.
   */
  cert?: Pem;
  /** The issuers to trust, or a list of them, in place of Node's. A listener that has them demands a certificate. */
  ca?: Pem | readonly Pem[];
  /** The name that listeners' certificates must have, in place of the host that is dialled. */
  servername?: string;
}

export type TlsSettings = { readonly [Field in keyof TlsOptions]?: Field extends 'ca' ? string[] : string };

const PEM_FIELDS = ['key', 'cert', 'ca'] as const;
const FIELDS = [...PEM_FIELDS, 'passphrase', 'servername'] as const;

export function invalidTls(problem: string, cause?: unknown): RinglaneError {
  return new RinglaneError('ERR_INVALID_OPTION', `option tls: ${problem}`, { cause });
}

/** No error shows the value, which may be a key. Files that were joined may each have had a byte order mark. */
function pemOf(field: string, value: unknown): string {
  const text = ArrayBuffer.isView(value) ? viewBytes(field, value).toString() : value;
  if (typeof text === 'string' && text.includes('-----BEGIN ')) return tidy(text.replaceAll('\ufeff', ''));
  throw invalidTls(`${field} must be PEM, in a string or a Buffer of UTF-8: a file's contents, and not its name`);
}

function fieldOf(field: keyof TlsOptions, value: unknown): string | string[] {
  if (field === 'ca')
    return Array.from(Array.isArray(value) && value.length > 0 ? value : [value], (pem) => pemOf(field, pem));
  if (field === 'key' || field === 'cert') return pemOf(field, value);
  const text = textOf(value);
  if (text === undefined) throw invalidTls(`${field} must be UTF-8 text, in a string or a Buffer`);
  // Only the key can tell whether the space around a passphrase is part of it.
  return field === 'passphrase' ? text : tidy(text);
}

/** A copy, in text, of the fields that are given. */
export function readTlsOptions(given: unknown): TlsSettings {
  if (typeof given !== 'object' || given === null || Array.isArray(given) || ArrayBuffer.isView(given))
    throw invalidTls(`it must be an object with any of: ${FIELDS.join(', ')}`);
  const unknown = Object.keys(given).find((name) => !FIELDS.some((field) => field === name));
  if (unknown !== undefined) throw invalidTls(`unknown option ${show(unknown)}; the options are ${FIELDS.join(', ')}`);
  const values = FIELDS.map((field) => [field, (given as TlsOptions)[field]] as const);
  return Object.fromEntries(
    values.flatMap(([field, value]) => (value === undefined ? [] : [[field, fieldOf(field, value)]])),
  );
}

/** RINGLANE_TLS_KEY, RINGLANE_TLS_CERT and RINGLANE_TLS_CA name files. Undefined if no variable is set. */
export function readTlsVariables(): TlsSettings | undefined {
  const entries = FIELDS.flatMap((field): [string, unknown][] => {
    const variable = `RINGLANE_TLS_${field.toUpperCase()}`;
    const written = process.env[variable];
    if (!written?.trim()) return [];
    if (!PEM_FIELDS.some((each) => each === field) || written.includes('-----BEGIN ')) return [[field, written]];
    try {
      return [[field, readFileSync(written.trim())]];
    } catch (cause) {
      // Not its message, which has the variable's value: that may be a key in some other encoding.
      const why = (cause as NodeJS.ErrnoException).code ?? messageOf(cause);
      throw invalidTls(`cannot read the file that ${variable} names (${why})`);
    }
  });
  return entries.length > 0 ? readTlsOptions(Object.fromEntries(entries)) : undefined;
}
