// ringlane and node:tls are given the same certificates and names, and must come to the same verdict.
import { writeFileSync } from 'node:fs';
import nodeTls from 'node:tls';
import { Authority } from '../support/certificates.js';
import { assert, createRuntime, once, rejects } from '../support/kit.js';
import { run, test } from '../support/suite.js';

const authority = new Authority();
const stranger = new Authority('stranger');
const intermediate = new Authority('intermediate', authority);
const { root } = authority;
const withoutCa = ({ key, cert }) => ({ key, cert });
const issue = (...args) => withoutCa(authority.issue(...args));
const good = issue();

/**
 * For each pair of `tls` options, the listener's and the dialler's, gives 'ok' or the error: that of node:tls, and then
 * ringlane's. It also runs in other processes.
 */
async function verdicts({ arg: pairs }) {
  const tls = await import('node:tls');
  const byNode = async (listening, dialling) => {
    const options = { ...listening, requestCert: 'ca' in listening, minVersion: 'TLSv1.3' };
    const server = tls.createServer(options, (socket) => socket.on('error', () => {}).end('ok'));
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const socket = tls.connect({ ...dialling, host: '127.0.0.1', port: server.address().port });
    return new Promise((resolve) => {
      socket.on('data', () => resolve(`ok ${socket.getCipher().name}`));
      socket.on('error', ({ message }) => resolve(message)).on('close', () => resolve('it hung up'));
    }).finally(() => [socket.destroy(), server.close()]);
  };
  const byRinglane = async (listening, dialling) => {
    const runtimes = await Promise.all([listening, dialling].map((tls) => createRuntime({ transport: 'tcp', tls })));
    return runtimes[1]
      .connect((await runtimes[0].listen()).address)
      .then((peer) => `ok ${peer.info().tls.cipher}`, String)
      .finally(() => runtimes.map((runtime) => runtime.destroy()));
  };
  const results = [];
  for (const pair of pairs) results.push(await Promise.all([byNode(...pair), byRinglane(...pair)]));
  return results;
}

/** `why` is what ringlane must say if both refuse. Returns whether they connected. */
function assertAgreed([node, ringlane], why, label) {
  const connected = node.startsWith('ok ');
  if (connected) assert.equal(ringlane, node, `${label}: ${ringlane}`);
  else assert.match(ringlane, why, `${label}: node:tls says "${node}", and ringlane "${ringlane}"`);
  return connected;
}

/** Each row has the listener's options, the dialler's, and why they are refused, if they are. */
async function assertTable(rows, judge = verdicts) {
  const results = await judge({ arg: rows.map((row) => row.slice(0, 2)) });
  for (const [index, [, , why]] of rows.entries())
    assert.equal(assertAgreed(results[index], why ?? /^$/, `row ${index}`), !why, `row ${index} connected`);
}

test('the same names match', async () => {
  const rows = [
    ['x', 'DNS:*.svc.test', ['a.svc.test', 'user_db.svc.test', 'A.SVC.test.', 'a.b.svc.test', 'svc.test', '.svc.test']],
    ['x', 'DNS:db*.svc.test,DNS:*.test,DNS:a.*.b.test', ['db1.svc.test', 'web.svc.test', 'one.test', 'a.x.b.test']],
    ['x', 'DNS:dotted.test.,DNS:xn--bcher-kva.test', ['dotted.test', 'xn--bcher-kva.test', 'bücher.test']],
    ['named.test', '', ['named.test', 'other.test', undefined]],
    ['named.test', 'DNS:other.test', ['named.test']],
    ['named.test', 'IP:127.0.0.1', ['named.test', undefined]],
    ['named.test', 'URI:spiffe://named.test/db', ['named.test']],
    ['127.0.0.1', 'DNS:127.0.0.1', [undefined]],
  ].flatMap(([subject, names, dialled]) => {
    const identity = issue(subject, names);
    return dialled.map((servername) => [identity, { ca: root, servername }]);
  });
  const connected = (await verdicts({ arg: rows })).map((result, index) =>
    assertAgreed(result, /does not match the name/, rows[index][1].servername),
  );
  assert.deepEqual(connected.slice(0, 4), [true, true, true, false]);
});

test('the same chains are trusted, at either end, and a refusal names its cause', async () => {
  const chained = withoutCa(intermediate.issue());
  const alone = { ...chained, cert: chained.cert.replace(intermediate.chain, '') };
  const use = (purpose) => issue('x', undefined, { also: `extendedKeyUsage=${purpose}` });
  const [serverOnly, clientOnly] = [use('serverAuth'), use('clientAuth')];
  const narrow = new Authority('narrow', authority, { also: 'nameConstraints=critical,permitted;DNS:elsewhere.test' });
  const early = issue('x', undefined, { from: '21100101000000Z' });
  const demanding = { ...good, ca: root };
  await assertTable([
    [chained, { ca: root }],
    [alone, { ca: root }, /not trusted: unable to get local issuer/],
    [alone, { ca: [root, intermediate.chain] }],
    [chained, { ca: intermediate.chain }, /not trusted: unable to get issuer/],
    [good, { ca: good.cert }, /not trusted/],
    [good, { ca: [stranger.root, root].map((pem) => `\ufeff${pem.replaceAll('\n', '\r\n')}`) }],
    [good, { ca: `# ours\n${stranger.root}\n# theirs\n${root.trim()}` }],
    [good, { ca: root.replaceAll('CERTIFICATE', 'TRUSTED CERTIFICATE') }],
    [{ key: good.cert + good.key, cert: good.key + good.cert }, { ca: root }],
    [serverOnly, { ca: root }],
    [clientOnly, { ca: root }, /not for this use, which is serverAuth/],
    [withoutCa(narrow.issue()), { ca: root }, /is refused: permitted subtree violation/],
    [early, { ca: root }, /not valid until/],
    [demanding, { ...chained, ca: root }],
    [demanding, { ...clientOnly, ca: root }],
    [demanding, { ...alone, ca: root }, /does not trust this end's certificate/],
    [demanding, { ...serverOnly, ca: root }, /this end's certificate is not for this use/],
    [demanding, { ...early, ca: root }, /may not be valid yet/],
  ]);
});

test("Node's flags and variables choose the issuers and the ciphers", async (t) => {
  const file = `${t.directory()}/root.pem`;
  writeFileSync(file, root);
  const untrusted = /is not trusted/;
  const others = [good, { ca: stranger.root }, untrusted];
  for (const [flags, env, ...rows] of [
    [['--use-openssl-ca'], { SSL_CERT_FILE: file }, [good, {}], others],
    [[], { NODE_EXTRA_CA_CERTS: file }, [good, {}], others],
    [['--use-bundled-ca'], { NODE_EXTRA_CA_CERTS: `${file}.gone`, SSL_CERT_FILE: file }, [good, {}, untrusted]],
    [['--tls-cipher-list=TLS_CHACHA20_POLY1305_SHA256'], {}, [good, { ca: root }]],
  ]) {
    await assertTable(rows, ({ arg }) => t.child(verdicts, { arg, flags, env }).result);
  }
});

test('files that were joined, each with a byte order mark, lose no issuer', async (t) => {
  const { address } = await (await t.runtime({ transport: 'tcp', tls: good })).listen();
  const ca = Buffer.from(`\ufeff${stranger.root}\ufeff${root}`);
  assert.equal((await (await t.runtime({ tls: { ca } })).connect(address)).info().tls.subject, 'CN=node');
});

if (nodeTls.setDefaultCACertificates) {
  test("a change of Node's issuers counts from the next connection", async (t) => {
    const { address } = await (await t.runtime({ transport: 'tcp', tls: good })).listen();
    const near = await t.runtime({ tls: {} });
    nodeTls.setDefaultCACertificates([root]);
    await near.connect(address);
    nodeTls.setDefaultCACertificates([stranger.root]);
    await rejects(near.connect(address), 'ERR_AUTH', /is not trusted/);
  });
}

run();
