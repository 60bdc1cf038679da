import { List, type Node } from '../base/list.js';
import type { Scheduler } from '../link/transport.js';
import { CALLS_PER_CLOCK_CHECK, outOfBreath } from '../loop/pump.js';
import { isHeld, type Task, whenFree } from '../loop/turnstile.js';
import type { Invocation } from './dispatcher.js';
import type { Tickets } from './tickets.js';

/** Where the calls from a worker's pool wait, whatever their methods, until one of its places is free. */
export class Gate implements Task {
  readonly waiting = new List<Invocation>();
  private running = 0;
  private passed = 0;
  private deferred = false;

  constructor(
    private readonly scheduler: Scheduler,
    private readonly tickets: Tickets,
    private readonly concurrency: number,
  ) {}

  add(call: Invocation): void {
    call.atGate = this.waiting.push(call);
    this.defer();
  }

  /** For a call that is waiting. */
  remove(call: Invocation): void {
    this.waiting.remove(call.atGate as Node<Invocation>);
    call.atGate = undefined;
  }

  /** For a call that has passed. */
  leave(call: Invocation): void {
    call.hasPlace = false;
    this.tickets.finish(call.ticket);
    this.running--;
    this.defer();
  }

  run(): void {
    for (let call = this.next; call; call = this.next) {
      if (isHeld()) {
        whenFree(this);
        return;
      }
      if (++this.passed % CALLS_PER_CLOCK_CHECK === 0 && outOfBreath()) {
        this.scheduler.defer(this);
        return;
      }
      if (this.tickets.claim(call.ticket)) {
        this.remove(call);
        this.running++;
        call.hasPlace = true;
        call.dispatcher.pass(call);
      } else {
        call.dispatcher.drop(call, undefined);
      }
    }
    this.deferred = false;
  }

  private get next(): Invocation | undefined {
    return this.running < this.concurrency ? this.waiting.first : undefined;
  }

  private defer(): void {
    if (this.deferred || !this.next) return;
    this.deferred = true;
    this.scheduler.defer(this);
  }
}
