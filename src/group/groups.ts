import { warn } from '../base/diagnostics.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import type { Network } from '../connect/network.js';
import { Group, type GroupStats } from './group.js';
import { type JoinOptions, makePlan } from './plan.js';
import { Session } from './session.js';

/** The groups of one runtime. */
export class Groups {
  /** A session has its group once it has joined. */
  private readonly sessions = new Map<Session, Group | undefined>();

  constructor(private readonly network: Network) {}

  async join(options: JoinOptions): Promise<Group> {
    this.network.signal.throwIfAborted();
    const session: Session = new Session(this.network, makePlan(options), () => this.sessions.delete(session));
    this.sessions.set(session, undefined);
    try {
      await session.membership.join();
    } catch (error) {
      const first = session.refusal ?? error;
      this.abandon(session, first as RinglaneError);
      throw first;
    }
    const group = new Group(session);
    if (!session.over) this.sessions.set(session, group);
    return group;
  }

  stats(): GroupStats[] {
    return [...this.sessions.values()].flatMap((group) => group?.stats() ?? []);
  }

  close(reason: RinglaneError): Promise<void>[] {
    for (const [session, group] of this.sessions) if (!group) this.abandon(session, reason);
    return Array.from(this.sessions.keys(), (session) => session.close());
  }

  /** Returns whether there were any to leave. */
  leaveAtExit(): boolean {
    const sessions = [...this.sessions.keys()];
    for (const session of sessions) {
      session
        .close()
        .catch((error) => warn('RINGLANE_GROUP_FAILED', `could not leave the group at exit: ${messageOf(error)}`));
    }
    return sessions.length > 0;
  }

  destroy(reason: RinglaneError): void {
    for (const session of this.sessions.keys()) this.abandon(session, reason);
  }

  private abandon(session: Session, reason: RinglaneError): void {
    const { rank } = session.plan;
    session.fail(
      new RinglaneError('ERR_PEER_LOST', `rank ${rank} gave up: ${reason.message}`, { ranks: [rank] }),
      reason,
    );
  }
}
