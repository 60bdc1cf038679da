// A name may have several addresses, of which any may be the only one that works.
import dns from 'node:dns';
import { isIP } from 'node:net';
import { promisify } from 'node:util';
import { watchAbort } from '../base/abort.js';
import { after, type Cancel } from '../loop/timers.js';

/** How long one address has to itself, as RFC 8305 advises. */
const HEAD_START_MS = 250;

/** Of both families. `net` would leave out one that only the loopback device has. */
export async function addressesOf(host: string): Promise<string[]> {
  if (isIP(host)) return [host];
  const found = await promisify(dns.lookup)(host, { all: true });
  return [...new Set(found.map(({ address }) => address))];
}

export interface Race<T> {
  readonly signal: AbortSignal;
  /** Every address is tried within half of this. */
  readonly timeout: number;
  /** Its signal aborts if another wins, or if the race's does, even after it has won. */
  attempt(ip: string, signal: AbortSignal): Promise<T>;
  /** Gets what the lookup and the attempts throw. */
  readonly failures: unknown[];
}

/**
 * Tries each address once the one before has failed or has had its head start, and gives none up for being slow. Resolves
 * to the first result, or to undefined once all have failed or the signal has aborted.
 */
export function raceAddresses<T>(
  host: string,
  { signal, timeout, attempt, failures }: Race<T>,
): Promise<T | undefined> {
  const attempts = new Set<AbortController>();
  let cancelTimer: Cancel | undefined;
  let over = false;
  return new Promise((resolve) => {
    const end = (result?: T, winner?: AbortController): void => {
      over = true;
      cancelTimer?.();
      for (const each of attempts) if (each !== winner) each.abort(signal.reason);
      resolve(result);
    };
    const next = (ips: string[], headStart: number): void => {
      cancelTimer?.();
      const ip = over ? undefined : ips.shift();
      if (ip === undefined && attempts.size === 0) end();
      if (ip === undefined) return;
      const controller = new AbortController();
      attempts.add(controller);
      if (ips.length > 0) cancelTimer = after(headStart, () => next(ips, headStart), false);
      attempt(ip, controller.signal).then(
        (result) => over || end(result, controller),
        (error: unknown) => {
          if (over) return;
          attempts.delete(controller);
          failures.push(error);
          next(ips, headStart);
        },
      );
    };
    watchAbort(signal, () => end());
    addressesOf(host).then(
      (ips) => next(ips, Math.min(HEAD_START_MS, timeout / 2 / ips.length)),
      (error: unknown) => {
        failures.push(error);
        end();
      },
    );
  });
}
