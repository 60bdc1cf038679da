import { Buffer } from 'node:buffer';
import { RinglaneError, show } from '../../base/errors.js';
import { Violation } from '../../protocol/frames.js';
import type { Control } from '../router/control.js';
import { type Entry, isEntry } from '../router/entry.js';
import type { Router } from '../router/router.js';
import type { Plan } from './plan.js';

/** What a rank tells rank 0 when it joins. */
export interface Application extends Pick<Plan, 'size' | 'direct' | 'treeWidth'> {
  readonly entry: Entry;
}

const AGREED = ['size', 'direct', 'treeWidth'] as const;

export function listRanks(ranks: readonly number[]): string {
  const shown = ranks.slice(0, 32).join(', ');
  return `${ranks.length === 1 ? 'rank' : 'ranks'} ${shown}${ranks.length > 32 ? ` and ${ranks.length - 32} more` : ''}`;
}

/** Rank 0's record of who has joined. */
export class Roster {
  complete = false;
  private readonly present = new Map<number, { control: Control; entry: Entry }>();
  private readonly ranks = new Map<Control, number>();

  constructor(
    private readonly plan: Plan,
    private readonly router: Router,
    private readonly own: Entry,
  ) {}

  get full(): boolean {
    return this.present.size === this.plan.size - 1;
  }

  /** Returns why the rank cannot join, if it cannot. */
  admit(control: Control, rank: number, detail: unknown): RinglaneError | undefined {
    const application = detail as Application | null;
    if (!isEntry(application?.entry) || this.ranks.has(control)) throw new Violation('sent a malformed hello');
    const refusal = (problem: string): RinglaneError =>
      new RinglaneError('ERR_INVALID_OPTION', problem, { ranks: [rank] });
    const differs = AGREED.find((name) => application[name] !== this.plan[name]);
    if (differs) {
      return refusal(
        `rank ${rank} has ${differs} ${show(application[differs])}, but rank 0 has ${show(this.plan[differs])}`,
      );
    }
    if (rank < 1 || rank >= this.plan.size) throw new Violation(`claimed rank ${rank}`);
    const other = this.present.get(rank)?.control.connection.terms.remoteAddress;
    if (other)
      return refusal(`two processes claim rank ${rank}: at ${other} and at ${control.connection.terms.remoteAddress}`);
    // Two containers that share memory may still differ in what they call their host.
    const host = control.connection.terms.info.sharesMemory ? this.own.host : application.entry.host;
    this.present.set(rank, { control, entry: { ...application.entry, host } });
    this.ranks.set(control, rank);
    return undefined;
  }

  /** A rank that goes before the group has formed may come again. */
  forget(control: Control): void {
    if (!this.complete) this.present.delete(this.ranks.get(control) ?? -1);
    this.ranks.delete(control);
  }

  has(control: Control): boolean {
    return this.ranks.has(control);
  }

  missing(): number[] {
    return [...Array(this.plan.size).keys()].filter((rank) => rank > 0 && !this.present.has(rank));
  }

  /** Gives every rank the table. */
  form(): void {
    this.complete = true;
    this.router.table = Array.from({ length: this.plan.size }, (_, rank) => this.present.get(rank)?.entry ?? this.own);
    const data = Buffer.from(JSON.stringify(this.router.table));
    for (const [rank, { control }] of this.present) {
      this.router.connect(rank, control);
      control.tell(['table', 0, rank, null], data);
    }
  }
}
