// A Prometheus histogram of the calls that a runtime makes and answers, streams included: runtime.intercept(metrics).
import { Histogram } from 'prom-client';
import type { IncomingCall, Interceptor, OutgoingCall, RinglaneError } from 'ringlane';

const labelNames = ['side', 'method', 'code'];
const seconds = new Histogram({ name: 'ringlane_call_seconds', help: 'How long calls take', labelNames });

function time<T>(side: string, { method, ended }: IncomingCall | OutgoingCall, next: () => T): T {
  const stop = seconds.startTimer({ side, method });
  void ended.then((error) => stop({ code: error ? ((error as RinglaneError).code ?? 'UNKNOWN') : 'OK' }));
  return next();
}

export const metrics: Interceptor = {
  call: (request, next) => time('client', request, next),
  handle: (request, next) => time('server', request, next),
};
