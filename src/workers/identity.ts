/** On the global object, so that every copy of ringlane in a worker finds it. */
const KEY = Symbol.for('ringlane.worker');

export interface WorkerIdentity {
  /** Of its module. */
  url?: string;
  runtime?: object;
}

const globals = globalThis as { [KEY]?: WorkerIdentity };

/** Set in a worker. */
export const identity: WorkerIdentity | undefined = globals[KEY];

/** Whether this thread or process was started by {@link Runtime.spawn}, for a file that is both the parent and the worker. */
export const isWorker: boolean = identity !== undefined;

/** Call before the rest of ringlane loads. */
export function becomeWorker(): void {
  Object.defineProperty(globalThis, KEY, { value: {} });
}
