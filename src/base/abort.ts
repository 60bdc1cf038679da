import { addAbortListener } from 'node:events';

type AbortListener = (reason: unknown) => void;

interface Watch {
  readonly listeners: Set<AbortListener>;
  readonly onAbort: () => void;
}

// An EventTarget scans its listeners on each add and remove, and warns past ten.
// Thousands of operations may share one signal, so each signal gets a single listener of ours.
const watches = new WeakMap<AbortSignal, Watch>();
const substitutes = new WeakMap<AbortSignal, DOMException>();

/** A polyfill's signal may have no reason. It then gets the one that Node's would have, and the same each time. */
export function reasonOf(signal: AbortSignal): unknown {
  if (signal.reason !== undefined) return signal.reason;
  if (!substitutes.has(signal)) substitutes.set(signal, new DOMException('This operation was aborted', 'AbortError'));
  return substitutes.get(signal);
}

/** For a signal of the application's, which may lack the method. */
export function throwIfAborted(signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw reasonOf(signal);
}

function watchOf(signal: AbortSignal): Watch {
  const listeners = new Set<AbortListener>();
  const onAbort = (): void => {
    for (const listener of listeners) listener(reasonOf(signal));
  };
  const watch = { listeners, onAbort };
  watches.set(signal, watch);
  return watch;
}

/** Calls `listener` when `signal` aborts, even if another listener stops the event. Returns the function that stops watching. */
export function watchAbort(signal: AbortSignal, listener: AbortListener): () => void {
  const { listeners, onAbort } = watches.get(signal) ?? watchOf(signal);
  if (listeners.size === 0) addAbortListener(signal, onAbort);
  listeners.add(listener);
  return (): void => {
    if (listeners.delete(listener) && listeners.size === 0) signal.removeEventListener('abort', onAbort);
  };
}
