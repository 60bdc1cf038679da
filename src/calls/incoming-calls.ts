import type { Connection } from '../channel/connection.js';
import { Kind } from '../channel/kinds.js';
import { Dispatcher } from './dispatcher.js';
import { parseMethod } from './envelope.js';
import type { Handlers } from './handlers.js';
import { Skeleton } from './skeleton.js';
import { awaitRequest } from './streaming-invocation.js';

/** The calls that the other end makes on one connection. */
export class IncomingCalls {
  running = 0;
  waiting = 0;
  readonly dispatchers = new Map<string, Dispatcher>();

  constructor(
    readonly connection: Connection,
    readonly peer: object,
    readonly handlers: Handlers,
  ) {
    connection.serve(Kind.Calls, (channel) => {
      channel.consumer = new Skeleton(this.dispatcherOf(parseMethod(channel.label)), channel);
    });
    connection.serve(Kind.StreamingCall, (channel) => {
      const name = parseMethod(channel.label);
      awaitRequest(channel, () => this.dispatcherOf(name));
    });
  }

  private dispatcherOf(name: string): Dispatcher {
    const dispatcher = this.dispatchers.get(name) ?? new Dispatcher(this, name);
    this.dispatchers.set(name, dispatcher);
    return dispatcher;
  }
}
