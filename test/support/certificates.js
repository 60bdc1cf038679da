// Keys and certificates for tests, made by the openssl command. All are in PEM, as strings.
import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';

const CONFIG = `[ca]
default_ca = own
[own]
database = index
serial = serial
new_certs_dir = .
default_md = sha256
copy_extensions = copy
policy = policy
[policy]
commonName = supplied
`;

/** `openssl ca` is the only one that takes dates. `also` is a second extension. Without an issuer, it signs itself. */
function sign(subject, extension, issuer, { from = '20200101000000Z', to = '21200101000000Z', also } = {}) {
  const cwd = mkdtempSync(`${tmpdir()}/ringlane-certificate-`);
  const openssl = (line, ...more) => execFileSync('openssl', [...line.split(' '), ...more], { cwd, stdio: 'pipe' });
  try {
    const files = { config: CONFIG, index: '', issuer: issuer ? issuer.key + issuer.cert : '' };
    for (const [name, text] of Object.entries(files)) writeFileSync(`${cwd}/${name}`, text);
    const request = 'req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out request';
    openssl(
      request,
      '-subj',
      `/CN=${subject}`,
      ...[extension, also].flatMap((each) => (each ? ['-addext', each] : [])),
    );
    const signer = issuer ? '-cert issuer -keyfile issuer' : '-selfsign -keyfile key';
    openssl(
      `ca -config config -batch -notext -rand_serial -in request -out cert ${signer} -startdate ${from} -enddate ${to}`,
    );
    return { key: readFileSync(`${cwd}/key`, 'utf8'), cert: readFileSync(`${cwd}/cert`, 'utf8') };
  } finally {
    rmSync(cwd, { recursive: true });
  }
}

export class Authority {
  /** With a parent it is an intermediate, whose certificate follows those that it issues. */
  constructor(name = 'test authority', parent = undefined, terms = undefined) {
    this.own = sign(name, 'basicConstraints=critical,CA:true', parent?.own, terms);
    this.root = parent?.root ?? this.own.cert;
    this.chain = parent ? this.own.cert + parent.chain : '';
  }

  /** Gives a whole `tls` option. */
  issue(subject = 'node', names = 'DNS:localhost,IP:127.0.0.1,IP:::1', terms = undefined) {
    const { key, cert } = sign(subject, names && `subjectAltName=${names}`, this.own, terms);
    return { key, cert: cert + this.chain, ca: this.root };
  }
}
