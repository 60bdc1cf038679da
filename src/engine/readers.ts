/** A link whose rings the application thread uses itself. None of these runs user code. */
export interface Reader {
  /** Readers keeps these two. */
  awake: boolean;
  active: boolean;
  /** Whether the announcement of its sleep has gone, because the peer has published something or made room. */
  readonly roused: boolean;
  /** Takes in some of what has arrived. Returns whether there was anything. */
  poll(): boolean;
  /** Takes in all that had arrived when it was called. */
  pollAll(): void;
  /** Asks the peer to ring the bell when it next publishes. Returns false if there is something to take in first. */
  announceSleep(): boolean;
  withdrawSleep(): void;
}

/** A reader that has had nothing for this many polls sleeps, so that a poll's cost follows the busy peers. */
const IDLE_POLLS = 4096;

/** The readers of one driver. Those that are awake are polled, and the peers of the rest ring the bell. */
export class Readers {
  private all: Reader[] = [];
  private awake: Reader[] = [];
  private untilReview = IDLE_POLLS;
  private nextSleeper = 0;
  private lastToRest: Reader | undefined = undefined;

  get size(): number {
    return this.all.length;
  }

  add(reader: Reader): void {
    this.all.push(reader);
    this.wake(reader);
  }

  remove(reader: Reader): void {
    this.all = this.all.filter((other) => other !== reader);
    this.awake = this.awake.filter((other) => other !== reader);
    this.lastToRest = undefined;
    // So that a late send does not put it back.
    reader.awake = true;
  }

  wake(reader: Reader): void {
    reader.awake = reader.active = true;
    reader.withdrawSleep();
    this.awake.push(reader);
  }

  /** A guess at whose bell has rung, which needs no system call. Returns whether it was right. */
  wakeLikeliest(): boolean {
    const reader = this.lastToRest;
    if (!reader || reader.awake || !reader.roused) return false;
    this.wake(reader);
    return true;
  }

  /** Returns whether any took something in. */
  poll(): boolean {
    const { awake } = this;
    let took = false;
    for (let i = 0; i < awake.length; i++) if (awake[i].poll()) took = awake[i].active = true;
    if (this.all.length > 1 || awake.length === 0) this.tendSleepers();
    return took;
  }

  pollAll(): void {
    for (const reader of this.all) if (!reader.awake && reader.roused) this.wake(reader);
    for (const reader of this.awake) reader.pollAll();
  }

  /** Puts them all to sleep. Returns false if one has something to take in first. */
  rest(): boolean {
    const { awake } = this;
    while (awake.length > 0) {
      if (!awake[awake.length - 1].announceSleep()) return false;
      this.lastToRest = awake.pop() as Reader;
      this.lastToRest.awake = false;
    }
    return true;
  }

  /** A thread that polls hears no bell until its event loop turns, so each poll also looks at one sleeper. */
  private tendSleepers(): void {
    if (++this.nextSleeper >= this.all.length) this.nextSleeper = 0;
    const sleeper: Reader | undefined = this.all[this.nextSleeper];
    if (sleeper && !sleeper.awake && sleeper.roused) this.wake(sleeper);
    if (--this.untilReview > 0) return;
    this.untilReview = IDLE_POLLS;
    this.awake = this.awake.filter((reader) => {
      reader.awake = reader.active || !reader.announceSleep();
      reader.active = false;
      return reader.awake;
    });
  }
}
