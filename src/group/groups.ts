import { warn } from '../base/diagnostics.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import { ignore } from '../channel/sender.js';
import type { Network } from '../net/network.js';
import { type JoinOptions, makePlan, type Plan } from './bootstrap/plan.js';
import { Communicator } from './communicator/communicator.js';
import { form } from './communicator/subgroups.js';
import { Group } from './group.js';
import { Job } from './job/job.js';
import { type GroupStats, groupStats } from './stats.js';

/** The latest join of each rank at each rendezvous, while it is under way in any runtime of this thread. */
const joining = new Map<string, Promise<unknown>>();

function rendezvousOf({ root, file, rank }: Plan): string {
  return JSON.stringify([root, file, rank]);
}

/** The jobs of one runtime, and their groups. */
export class Groups {
  /** Each with whether its `join` has resolved. */
  private readonly jobs = new Map<Job, boolean>();

  constructor(private readonly network: Network) {}

  /** Joins that name the same rendezvous take turns, so each rank's nth belongs to the same job. */
  async join(options: JoinOptions): Promise<Group> {
    this.network.signal.throwIfAborted();
    const plan = makePlan(options);
    const key = rendezvousOf(plan);
    const before = plan.file ? joining.get(key) : undefined;
    const joined = before ? before.catch(ignore).then(() => this.start(plan)) : this.start(plan);
    joining.set(key, joined);
    try {
      return await joined;
    } finally {
      if (joining.get(key) === joined) joining.delete(key);
    }
  }

  stats(): GroupStats[] {
    return [...this.jobs].flatMap(([job, joined]) =>
      [...job.groups.values()].flatMap((group) => (joined && !group.over ? groupStats(group as Communicator) : [])),
    );
  }

  close(reason: RinglaneError): Promise<void>[] {
    for (const [job, joined] of this.jobs) if (!joined) this.abandon(job, reason);
    return Array.from(this.jobs.keys(), (job) => job.close());
  }

  /** Returns whether there were any to leave. */
  leaveAtExit(): boolean {
    const jobs = [...this.jobs.keys()];
    for (const job of jobs) {
      job
        .close()
        .catch((error) => warn('RINGLANE_GROUP_FAILED', `could not leave the group at exit: ${messageOf(error)}`));
    }
    return jobs.length > 0;
  }

  destroy(reason: RinglaneError): void {
    for (const job of this.jobs.keys()) this.abandon(job, reason);
  }

  private async start(plan: Plan): Promise<Group> {
    this.network.signal.throwIfAborted();
    // A job whose groups have all failed keeps its links for `shrink`. Joining again says that none will come.
    for (const [earlier] of this.jobs) {
      const failed = [...earlier.groups.values()].every(({ over }) => over);
      if (failed && rendezvousOf(earlier.plan) === rendezvousOf(plan)) earlier.close().catch(ignore);
    }
    const job: Job = new Job(this.network, plan, () => this.jobs.delete(job));
    const everyone = new Communicator(job, '', [...Array(plan.size).keys()]);
    this.jobs.set(job, false);
    try {
      await job.membership.join();
      await form(everyone, { timeout: plan.timeout });
    } catch (error) {
      const first = (everyone.refusal ?? error) as RinglaneError;
      this.abandon(job, first);
      throw first;
    }
    if (!job.over) this.jobs.set(job, true);
    return new Group(everyone);
  }

  private abandon(job: Job, reason: RinglaneError): void {
    const { rank } = job.plan;
    job.fail(new RinglaneError('ERR_PEER_LOST', `rank ${rank} gave up: ${reason.message}`, { ranks: [rank] }), reason);
  }
}
