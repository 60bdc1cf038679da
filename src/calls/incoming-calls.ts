import { framesOf } from '../base/errors.js';
import type { Connection } from '../channel/connection.js';
import { Kind } from '../channel/kinds.js';
import { Violation } from '../protocol/frames.js';
import { Dispatcher } from './dispatcher.js';
import { errorHead, parseMethod } from './envelope.js';
import type { Gate } from './gate.js';
import type { Handlers } from './handlers.js';
import { Skeleton } from './skeleton.js';
import { awaitRequest } from './streaming-invocation.js';

/** The calls that the other end makes on one connection. */
export class IncomingCalls {
  running = 0;
  waiting = 0;
  readonly dispatchers = new Map<string, Dispatcher>();
  /** Set in a worker, for its parent. */
  gate: Gate | undefined = undefined;

  constructor(
    readonly connection: Connection,
    readonly peer: object,
    readonly handlers: Handlers,
  ) {
    connection.serve(Kind.Calls, (channel) => {
      const [name, ticket] = this.parse(channel.label);
      channel.consumer = new Skeleton(this.dispatcherOf(name), channel, ticket !== undefined);
    });
    connection.serve(Kind.StreamingCall, (channel) => {
      const [name, ticket = 0] = this.parse(channel.label);
      awaitRequest(channel, ticket, () => this.dispatcherOf(name));
    });
  }

  /** The method of a call that has not started, and for which one of the peer's handlers may be waiting. */
  get nestedWaiting(): string | undefined {
    for (const dispatcher of this.dispatchers.values()) if (dispatcher.nestedWaiting) return dispatcher.name;
    for (const { nested, dispatcher } of this.gate?.waiting ?? []) if (nested) return dispatcher.name;
    return undefined;
  }

  /** The head of the reply for what a handler threw. */
  thrownHead(thrown: unknown): string {
    return errorHead('ERR_REMOTE', thrown, this.gate && framesOf(thrown));
  }

  private parse(label: string): ReturnType<typeof parseMethod> {
    const fields = parseMethod(label);
    if (fields[1] !== undefined && !this.gate) throw new Violation('gave a call a ticket, and is no parent');
    return fields;
  }

  private dispatcherOf(name: string): Dispatcher {
    const dispatcher = this.dispatchers.get(name) ?? new Dispatcher(this, name);
    this.dispatchers.set(name, dispatcher);
    return dispatcher;
  }
}
