type Listener = (reason: unknown) => void;

// An EventTarget scans its listeners on each add and remove, and warns past ten.
// Thousands of operations may share one signal, so each signal gets a single listener of ours.
const watchers = new WeakMap<AbortSignal, Set<Listener>>();

function onAbort(event: Event): void {
  const signal = event.target as AbortSignal;
  for (const listener of watchers.get(signal) ?? []) listener(signal.reason);
}

/** Calls `listener` when `signal` aborts. Returns the function that stops watching. */
export function watchAbort(signal: AbortSignal, listener: Listener): () => void {
  const listeners = watchers.get(signal) ?? new Set();
  if (listeners.size === 0) {
    watchers.set(signal, listeners);
    signal.addEventListener('abort', onAbort);
  }
  listeners.add(listener);
  return (): void => {
    if (listeners.delete(listener) && listeners.size === 0) signal.removeEventListener('abort', onAbort);
  };
}
