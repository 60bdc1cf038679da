// The async contexts in which handlers start.
//
// An AsyncLocalStorage keeps its store in one of two places. From Node 24 that is a frame which never changes, so
// entering a context is enough. Before, it is a property of the current AsyncResource, which `enterWith` overwrites
// for good, so each handler needs a new resource. That would be a tenth of a call and half of a message. So until a
// store has been seen, all handlers run in one resource, the sentinel, which notices the first that is written to it.
import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks';

const STORE_NAME = (new AsyncLocalStorage() as { kResourceStore?: symbol }).kResourceStore?.description;
const HAS_FRAMES = STORE_NAME === undefined;

let storesSeen = false;
let inSentinel = false;

const noticeStores: ProxyHandler<AsyncResource> = {
  set(target: AsyncResource, key: string | symbol, value: unknown, receiver: unknown): boolean {
    storesSeen = true;
    return Reflect.set(target, key, value, receiver);
  },
};

const sentinel: AsyncResource = Object.setPrototypeOf(capture(), new Proxy(AsyncResource.prototype, noticeStores));
const { runInAsyncScope } = AsyncResource.prototype;

/** The context of now, for the code of one call or one stream. */
export function currentContext(): AsyncResource {
  return new AsyncResource('ringlane');
}

function capture(): AsyncResource {
  const resource = currentContext();
  if (!HAS_FRAMES) storesSeen ||= Object.getOwnPropertySymbols(resource).some((key) => key.description === STORE_NAME);
  return resource;
}

function runInChild<A, B, R>(action: (a: A, b: B) => R, a: A, b: B): R {
  return currentContext().runInAsyncScope(action, undefined, a, b);
}

function runInSentinel<A, B, R>(action: (a: A, b: B) => R, a: A, b: B): R {
  inSentinel = true;
  try {
    return runInAsyncScope.call(sentinel, action as () => R, undefined, a, b) as R;
  } finally {
    inSentinel = false;
  }
}

/** Whether `Scope.run` has no context to enter. A hot caller then calls its action itself, so that V8 can inline it. */
export function inEveryScope(): boolean {
  return inSentinel && !storesSeen;
}

/** The context in which it was made. Whatever runs in it starts from that context, and cannot change it for the next. */
export class Scope {
  private readonly resource = capture();

  run<A, B, R>(action: (a: A, b: B) => R, a: A, b: B): R {
    if (inEveryScope()) return action(a, b);
    if (HAS_FRAMES) return this.resource.runInAsyncScope(action, undefined, a, b);
    if (storesSeen) return this.resource.runInAsyncScope(runInChild<A, B, R>, undefined, action, a, b);
    return runInSentinel(action, a, b);
  }
}
