import { addon } from '../addon/addon.js';
import { List, type Node } from '../base/list.js';
import { after, type Cancel, now, soon } from '../loop/timers.js';
import type { HandshakeSocket } from './handshake-socket.js';

/** Past this many connections, those give way whose handshakes have not advanced for so long. */
const CROWD = 1024;
const STALLED_MS = 3000;
const SWEEP_MS = 500;
/** Past this many, one that has said nothing gives way at once, or else the newest is turned away. */
const MOST_CONNECTIONS = 8192;
/** While connections keep coming, taking them in goes first, for this long between two greetings. */
const ARRIVALS_MS = 20;

interface Guest {
  readonly handshake: HandshakeSocket;
  readonly arrivedAt: number;
  /** Gives it its turn. */
  readonly onTurn: () => void;
}

/**
 * A listener's connections until they have shaken hands. One is greeted in each turn of the event loop, which also serves
 * all that are under way. So a crowd gets in at the full rate, where greeting all at once would finish none in time.
 */
export class Lobby {
  private readonly silent = new Set<HandshakeSocket>();
  private readonly waiting = new Map<HandshakeSocket, Node<Guest>>();
  private readonly line = new List<Guest>();
  private readonly underWay = new Set<HandshakeSocket>();
  private readonly capacity = Math.min(MOST_CONNECTIONS, addon().descriptorLimit() / 2);
  private readonly crowd = Math.min(CROWD, this.capacity);
  private arrived = false;
  private greetedAt = 0;
  private turnDue = false;
  private cancelSweep: Cancel | undefined = undefined;

  /** `patience` is about how long a dialler waits in all. */
  constructor(private readonly patience: number) {}

  /** Resolves when it has spoken, and its turn has come. Call `leave` in any case. */
  async enter(handshake: HandshakeSocket): Promise<void> {
    const arrivedAt = now();
    this.arrived = true;
    this.silent.add(handshake);
    this.makeRoom();
    await handshake.firstByte();
    this.silent.delete(handshake);
    await new Promise<void>((onTurn) => {
      this.waiting.set(handshake, this.line.push({ handshake, arrivedAt, onTurn }));
      this.requestTurn();
    });
    // It may have given up meanwhile.
    if (now() - arrivedAt > SWEEP_MS) handshake.readAhead();
  }

  leave(handshake: HandshakeSocket): void {
    const node = this.waiting.get(handshake);
    for (const set of [this.silent, this.waiting, this.underWay]) set.delete(handshake);
    if (!node) return;
    this.line.remove(node);
    node.value.onTurn();
  }

  drop(handshake: HandshakeSocket, reason: unknown = new Error('too many handshakes are under way')): void {
    handshake.abort(reason);
    this.leave(handshake);
  }

  close(reason: unknown): void {
    this.cancelSweep?.();
    for (const handshake of [...this.silent, ...this.waiting.keys(), ...this.underWay]) this.drop(handshake, reason);
  }

  private get size(): number {
    return this.silent.size + this.waiting.size + this.underWay.size;
  }

  private makeRoom(): void {
    if (this.size <= this.crowd) return;
    this.cancelSweep ??= after(SWEEP_MS, () => this.sweep(), false);
    // The newest is among these.
    const [oldest] = this.silent;
    if (this.size > this.capacity) this.drop(oldest);
  }

  private sweep(): void {
    const stalledAt = now() - STALLED_MS;
    this.cancelSweep = undefined;
    for (const handshake of [...this.silent, ...this.underWay]) {
      if (this.size < this.crowd) return;
      if (handshake.advancedAt < stalledAt) this.drop(handshake);
    }
    this.cancelSweep = after(SWEEP_MS, () => this.sweep(), false);
  }

  private requestTurn(): void {
    if (this.turnDue || this.line.size === 0) return;
    this.turnDue = true;
    soon(() => this.takeTurn());
  }

  private takeTurn(): void {
    // What is still in the kernel's queue has an age that nobody knows.
    const skips = this.arrived && now() - this.greetedAt < ARRIVALS_MS;
    this.turnDue = this.arrived = false;
    if (!skips) this.greetNext();
    this.requestTurn();
  }

  /** In order, until the wait is so long that the oldest would give up in mid-handshake. */
  private greetNext(): void {
    const { first, tail } = this.line;
    if (!first || !tail) return;
    const { handshake } = now() - first.arrivedAt < this.patience / 2 ? first : tail.value;
    this.leave(handshake);
    this.greetedAt = handshake.advancedAt = now();
    this.underWay.add(handshake);
  }
}
