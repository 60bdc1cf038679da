import { randomUUID } from 'node:crypto';
import type { RuntimeOptions } from 'ringlane';
import { type Case, execute, type Load, pair, ringlane } from '../cases.js';
import { ratio, type Suite } from '../suite.js';
import { BANDWIDTH, LARGE, LATENCY, TCP, TRIP } from './measures.js';

const SELF_SIGNED =
  'openssl req -x509 -newkey ed25519 -nodes -keyout - -subj /CN=bench -addext subjectAltName=IP:127.0.0.1'.split(' ');
const SECRET = { ...TCP, secret: randomUUID() };

/** Both ends show one certificate, which is also what they trust. */
function encrypted(load: Load, contender: string, variant?: string): Case {
  return async () => {
    const pem = await execute(SELF_SIGNED);
    const options: RuntimeOptions = { ...TCP, tls: { key: pem, cert: pem, ca: pem } };
    return pair({ ...load, options }, contender, variant)();
  };
}

export const tlsLatency: Suite = {
  title: '64-byte round trip over TLS',
  columns: LATENCY,
  cases: {
    ringlane: encrypted(TRIP, 'ringlane'),
    'ringlane, secret': ringlane(TRIP, undefined, SECRET),
    'node:tls': encrypted(TRIP, 'net', 'tls'),
  },
  targets: [
    { goal: 'Round trip over TLS, over node:tls', ratio: ratio('p50', 'ringlane', 'node:tls'), atMost: 1 },
    {
      goal: 'Round trip with a secret, over certificates',
      ratio: ratio('p50', 'ringlane, secret', 'ringlane'),
      atMost: 1,
    },
  ],
};

export const tlsBandwidth: Suite = {
  title: '1 MiB messages over TLS, one way',
  columns: BANDWIDTH,
  cases: {
    ringlane: encrypted(LARGE, 'ringlane', 'promises'),
    'ringlane, secret': ringlane(LARGE, 'promises', SECRET),
    'node:tls': encrypted(LARGE, 'net', 'tls'),
  },
  targets: [
    { goal: '1 MiB over TLS: times node:tls', ratio: ratio('gigabytes', 'ringlane', 'node:tls'), atLeast: 1.1 },
    {
      goal: '1 MiB with a secret: times certificates',
      ratio: ratio('gigabytes', 'ringlane, secret', 'ringlane'),
      atLeast: 1,
    },
  ],
};
