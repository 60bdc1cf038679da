import type { Channel } from '../connection/channel.js';
import type { Connection } from '../connection/connection.js';
import { Kind } from '../connection/kinds.js';
import { Dispatcher, type Server } from './dispatcher.js';
import { parseMethod } from './envelope.js';
import type { Handlers } from './handlers.js';

/** The calls that the other end makes on one connection. */
export class Callee implements Server {
  running = 0;
  waiting = 0;
  readonly dispatchers = new Map<string, Dispatcher>();

  constructor(
    readonly connection: Connection,
    readonly peer: object,
    readonly handlers: Handlers,
  ) {
    connection.serve(Kind.Calls, (channel) => this.onChannel(channel));
  }

  private onChannel(channel: Channel): void {
    const name = parseMethod(channel.label);
    const dispatcher = this.dispatchers.get(name) ?? new Dispatcher(this, name);
    this.dispatchers.set(name, dispatcher);
    dispatcher.attach(channel);
  }
}
