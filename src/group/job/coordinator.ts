// What the ranks of a job must all come to know: who is lost, what has become of each group, and what was agreed.
// It knows nothing of sockets, so the tests run it in memory too.
//
// The hub is the lowest rank that is not lost. Every rank has a link to it, so it sees every death, passes notices on, and
// decides agreements. When it is lost, the ranks turn to the next, and repeat whatever it may not have passed on.
import type { Decision, JobReport, Loss, Notice } from './reports.js';

export interface Links {
  /** The ranks to which this one has a link of its own now. */
  linked(): Iterable<number>;
  isLinked(rank: number): boolean;
  /** Reports to one rank keep their order, and wait for a link. */
  report(to: number, report: JobReport): void;
  /** Opens a link of this rank's own, or else calls `lose`. */
  reach(rank: number): void;
}

export interface CoordinatorOwner {
  onLost(rank: number, loss: Loss, wasHub: boolean): void;
  onNotice(notice: Notice): void;
  /** Whether this process has just been stopped for so long that others may have given it up. */
  wasStopped(): boolean;
}

/** This rank's part in one agreement. It is kept for good, because a later hub may need the decision. */
interface Ballot {
  readonly voters: () => readonly number[] | null;
  readonly resolve: (decision: Decision) => void;
  decision: Decision | null;
}

/** The hub's count of one agreement. */
interface Tally {
  /** Those that wait for the decision. */
  readonly voted: Set<number>;
  /** Those that every vote has listed, and of these, the ones whose own vote may still come. */
  readonly voters: Set<number>;
  readonly awaited: Set<number>;
  /** The decisions of earlier hubs, by the voters that hold them. */
  readonly held: Map<number, Decision>;
  decision: Decision | null;
}

/** The key of the agreement that ends the job. */
export const RELEASE = '';
/** Only a hub that dies with a notice in its hands makes it necessary to repeat that, so old ones are forgotten. */
const REPEATED_NOTICES = 1024;

export class Coordinator {
  hub = 0;
  readonly lost = new Map<number, Loss>();
  /** The latest hub to which this rank has turned. One that needs nothing of a new hub opens no link to it. */
  private attended = 0;
  private readonly notices: { readonly notice: Notice; readonly to: readonly number[] }[] = [];
  private readonly ballots = new Map<string, Ballot>();
  private readonly tallies = new Map<string, Tally>();

  constructor(
    private readonly rank: number,
    private readonly size: number,
    private readonly links: Links,
    private readonly owner: CoordinatorOwner,
  ) {}

  /** Call before anything else is sent on a new link. */
  onLinked(rank: number): void {
    this.reportLosses(rank);
    if (this.hub === this.rank) this.attend();
  }

  lose(rank: number, loss: Loss): void {
    if (rank === this.rank || this.lost.has(rank)) return;
    const wasHub = rank === this.hub;
    this.lost.set(rank, loss);
    // Word of a departure must not overtake the notices that the hub is passing on for that rank.
    if (!loss.departed || this.hub === this.rank)
      for (const to of this.links.linked()) if (!this.lost.has(to)) this.links.report(to, ['lost', rank, loss]);
    while (this.lost.has(this.hub)) this.hub++;
    this.owner.onLost(rank, loss, wasHub);
    if ([...this.ballots.values()].some(({ decision }) => !decision)) this.attend();
    for (const [key, tally] of this.tallies) this.count(key, tally);
  }

  /** Makes sure of the link to the hub, or at the hub, of those to everyone. */
  attend(): void {
    const { hub, rank } = this;
    if (this.attended === hub) return;
    this.attended = hub;
    if (hub !== rank) this.links.reach(hub);
    else for (let other = rank + 1; other < this.size; other++) if (!this.lost.has(other)) this.links.reach(other);
    for (const to of hub === rank ? this.links.linked() : [hub]) this.reportLosses(to);
    for (const { notice, to } of this.notices) this.deliver(notice, to);
    for (const [key, ballot] of this.ballots) this.vote(key, ballot);
  }

  /** Each of these ranks gets the notice at least once, unless it or this one is lost. */
  notify(to: readonly number[], notice: Notice): void {
    this.attend();
    if (this.notices.push({ notice, to }) > REPEATED_NOTICES) this.notices.shift();
    this.deliver(notice, to);
  }

  /** Passes a notice on to those of these ranks that have a link to this one. Returns the rest. */
  forward(notice: Notice, to: readonly number[]): number[] {
    return to.filter((rank) => {
      const needless = rank === this.rank || this.lost.has(rank) || (notice.left && this.hasLeft(rank));
      const direct = this.hub === this.rank || this.links.isLinked(rank);
      if (direct && !needless) this.links.report(rank, ['notice', notice, []]);
      return !direct && !needless;
    });
  }

  /**
   * Resolves, once all the `voters` that are not lost have called it, to those that did and those that may be elsewhere.
   * Any two ranks that do not lose each other get the same decision.
   * A voter that another leaves out of its own list is not waited for: call `review` when this one's shrinks.
   */
  agree(key: string, voters: () => readonly number[] | null): Promise<Decision> {
    return new Promise((resolve) => {
      this.attend();
      const ballot = { voters, resolve, decision: null };
      this.ballots.set(key, ballot);
      this.vote(key, ballot);
    });
  }

  review(): void {
    for (const [key, ballot] of this.ballots) if (!ballot.decision && key !== RELEASE) this.vote(key, ballot);
  }

  onReport(from: number, report: JobReport): void {
    // In particular, a hub that is lost decides nothing more.
    if (this.lost.has(from)) return;
    if (report[0] === 'lost') {
      this.onLoss(from, report[1], report[2]);
      // A hub tells everyone of the losses when it takes over, and may need what this rank told the one before.
      if (from === this.hub) this.attend();
    } else if (report[0] === 'notice') {
      if (report[2].length > 0) this.passOn(report[1], report[2]);
      else this.owner.onNotice(report[1]);
    } else if (report[0] === 'vote') {
      this.onVote(from, report[1], report[2], report[3]);
    } else {
      const ballot = this.ballots.get(report[1]);
      if (!ballot || ballot.decision) return;
      ballot.decision = report[2];
      ballot.resolve(ballot.decision);
    }
  }

  private onLoss(from: number, rank: number, loss: Loss): void {
    if (this.lost.has(rank)) return;
    // One of the two must go, and it is the one that was stopped, unless this rank was stopped with it.
    if (loss.afterStop && !this.owner.wasStopped())
      this.lose(from, { why: `it was stopped until rank ${rank} had given it up`, departed: false, dead: false });
    // A link of this rank's own will show a departure, behind that rank's last words.
    else if (!loss.departed || !this.links.isLinked(rank)) this.lose(rank, loss);
  }

  private reportLosses(to: number): void {
    for (const [rank, loss] of this.lost)
      if (!loss.departed || rank < this.hub || this.hub === this.rank) this.send(to, ['lost', rank, loss]);
  }

  private deliver(notice: Notice, to: readonly number[]): void {
    const rest = this.forward(notice, to);
    if (rest.length > 0) this.send(this.hub, ['notice', notice, rest]);
  }

  private passOn(notice: Notice, to: readonly number[]): void {
    this.attend();
    if (to.includes(this.rank)) this.owner.onNotice(notice);
    this.deliver(notice, to);
  }

  /** The hub knows who waits only for the job's end, and need not hear that others leave too. */
  private hasLeft(rank: number): boolean {
    return this.tallies.get(RELEASE)?.voted.has(rank) === true;
  }

  private vote(key: string, { voters, decision }: Ballot): void {
    this.send(this.hub, ['vote', key, voters(), decision]);
  }

  private onVote(from: number, key: string, voters: readonly number[] | null, decision: Decision | null): void {
    this.attend();
    let tally = this.tallies.get(key);
    if (!tally) {
      const all = voters ?? [...Array(this.size).keys()];
      tally = { voted: new Set(), voters: new Set(all), awaited: new Set(all), held: new Map(), decision: null };
      this.tallies.set(key, tally);
    } else if (voters) {
      const listed = new Set(voters);
      for (const rank of tally.voters) if (!listed.has(rank) && tally.voters.delete(rank)) tally.awaited.delete(rank);
    }
    if (decision && key === RELEASE) tally.awaited.clear();
    if (decision) tally.held.set(from, decision);
    tally.awaited.delete(from);
    tally.voted.add(from);
    this.count(key, tally);
  }

  private decide(key: string, { voters, held }: Tally): Decision {
    if (key === RELEASE) return { present: [], absent: [] };
    // An earlier hub's decision may have reached some ranks, and then it stands. Two that differ are held by ranks of
    // which one has lost the other, and has said so before its vote.
    for (const [rank, decision] of held) if (!this.lost.has(rank)) return decision;
    return {
      present: [...voters].filter((rank) => !this.lost.has(rank)),
      absent: [...voters].filter((rank) => this.lost.get(rank)?.dead === false),
    };
  }

  private count(key: string, tally: Tally): void {
    if (!tally.decision) {
      for (const rank of tally.awaited) {
        if (!this.lost.has(rank)) return;
        tally.awaited.delete(rank);
      }
      tally.decision = this.decide(key, tally);
    }
    const told = [...tally.voted];
    tally.voted.clear();
    for (const to of told) this.send(to, ['decision', key, tally.decision]);
  }

  private send(to: number, report: JobReport): void {
    if (to === this.rank) this.onReport(to, report);
    else if (!this.lost.has(to)) this.links.report(to, report);
  }
}
