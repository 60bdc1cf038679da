import type { RuntimeOptions } from 'ringlane';
import { type Case, execute, type Load, pair } from '../cases.js';
import { ratio, type Suite } from '../suite.js';
import { BANDWIDTH, LARGE, LATENCY, TRIP } from './measures.js';

const SELF_SIGNED =
  'openssl req -x509 -newkey ed25519 -nodes -keyout - -subj /CN=bench -addext subjectAltName=IP:127.0.0.1'.split(' ');

/** Both ends show one certificate, which is also what they trust. */
function encrypted(load: Load, contender: string, variant?: string): Case {
  return async () => {
    const pem = await execute(SELF_SIGNED);
    const options: RuntimeOptions = { transport: 'tcp', tls: { key: pem, cert: pem, ca: pem } };
    return pair({ ...load, options }, contender, variant)();
  };
}

export const tlsLatency: Suite = {
  title: '64-byte round trip over TLS',
  columns: LATENCY,
  cases: { ringlane: encrypted(TRIP, 'ringlane'), 'node:tls': encrypted(TRIP, 'net', 'tls') },
  targets: [{ goal: 'Round trip over TLS, over node:tls', ratio: ratio('p50', 'ringlane', 'node:tls'), atMost: 1 }],
};

export const tlsBandwidth: Suite = {
  title: '1 MiB messages over TLS, one way',
  columns: BANDWIDTH,
  cases: {
    ringlane: encrypted(LARGE, 'ringlane', 'promises'),
    'node:tls': encrypted(LARGE, 'net', 'tls'),
  },
  targets: [
    { goal: '1 MiB over TLS: times node:tls', ratio: ratio('gigabytes', 'ringlane', 'node:tls'), atLeast: 0.9 },
  ],
};
