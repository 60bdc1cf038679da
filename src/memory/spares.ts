import { after, type Cancel } from '../loop/timers.js';
import type { Segment } from './segment.js';

/** A spare segment is given back after between one and two of these. */
const SPARE_MS = 1000;

/** A pool's segments that nobody holds. */
export class Spares {
  bytes = 0;
  /** By size, with the one that came back last at the end. */
  private readonly bySize = new Map<number, Segment[]>();
  /** Those that were here when the timer last fired, and have not been used since. */
  private readonly stale = new Set<Segment>();
  private cancelTrim: Cancel | undefined = undefined;

  add(segment: Segment): void {
    const alike = this.bySize.get(segment.size);
    if (alike) alike.push(segment);
    else this.bySize.set(segment.size, [segment]);
    this.bytes += segment.size;
    this.cancelTrim ??= after(SPARE_MS, () => this.trim(), false);
  }

  take(size: number): Segment | undefined {
    const segment = this.bySize.get(size)?.pop();
    if (!segment) return undefined;
    this.bytes -= size;
    if (this.stale.size > 0) this.stale.delete(segment);
    return segment;
  }

  clear(): void {
    this.drop(() => true);
    this.cancelTrim?.();
    this.cancelTrim = undefined;
  }

  private trim(): void {
    this.drop((segment) => this.stale.has(segment));
    for (const segment of [...this.bySize.values()].flat()) this.stale.add(segment);
    this.cancelTrim = this.bytes > 0 ? after(SPARE_MS, () => this.trim(), false) : undefined;
  }

  private drop(isDue: (segment: Segment) => boolean): void {
    for (const [size, segments] of this.bySize) {
      const kept = segments.filter((segment) => !isDue(segment));
      for (const segment of segments.filter(isDue)) segment.end();
      this.bytes -= size * (segments.length - kept.length);
      if (kept.length > 0) this.bySize.set(size, kept);
      else this.bySize.delete(size);
    }
    this.stale.clear();
  }
}
