import { warn } from '../base/diagnostics.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import type { Network } from '../connection/setup/network.js';
import { type JoinOptions, makePlan } from './bootstrap/plan.js';
import { Communicator } from './communicator/communicator.js';
import { Group, type GroupStats } from './group.js';

/** The groups of one runtime. */
export class Groups {
  /** A communicator has its group once it has joined. */
  private readonly communicators = new Map<Communicator, Group | undefined>();

  constructor(private readonly network: Network) {}

  async join(options: JoinOptions): Promise<Group> {
    this.network.signal.throwIfAborted();
    const communicator: Communicator = new Communicator(this.network, makePlan(options), () =>
      this.communicators.delete(communicator),
    );
    this.communicators.set(communicator, undefined);
    try {
      await communicator.membership.join();
    } catch (error) {
      const first = communicator.refusal ?? error;
      this.abandon(communicator, first as RinglaneError);
      throw first;
    }
    const group = new Group(communicator);
    if (!communicator.over) this.communicators.set(communicator, group);
    return group;
  }

  stats(): GroupStats[] {
    return [...this.communicators.values()].flatMap((group) => group?.stats() ?? []);
  }

  close(reason: RinglaneError): Promise<void>[] {
    for (const [communicator, group] of this.communicators) if (!group) this.abandon(communicator, reason);
    return Array.from(this.communicators.keys(), (communicator) => communicator.close());
  }

  /** Returns whether there were any to leave. */
  leaveAtExit(): boolean {
    const communicators = [...this.communicators.keys()];
    for (const communicator of communicators) {
      communicator
        .close()
        .catch((error) => warn('RINGLANE_GROUP_FAILED', `could not leave the group at exit: ${messageOf(error)}`));
    }
    return communicators.length > 0;
  }

  destroy(reason: RinglaneError): void {
    for (const communicator of this.communicators.keys()) this.abandon(communicator, reason);
  }

  private abandon(communicator: Communicator, reason: RinglaneError): void {
    const { rank } = communicator.plan;
    communicator.fail(
      new RinglaneError('ERR_PEER_LOST', `rank ${rank} gave up: ${reason.message}`, { ranks: [rank] }),
      reason,
    );
  }
}
