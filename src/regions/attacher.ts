import type { WaitOptions } from '../base/arguments.js';
import { resized } from '../base/bytes.js';
import { RinglaneError } from '../base/errors.js';
import type { DirectConnection } from '../channel/stats.js';
import type { Accessor, Attachment } from '../link/accessor.js';
import { wait } from '../loop/deadline.js';
import { lackOf } from '../protocol/lacks.js';
import { Outcome, RemoteLimit, Verb } from '../protocol/remote-layout.js';
import { tokenOf } from './key.js';
import { type MappedRegion, SLICE_BYTES } from './mapped.js';
import { type Access, Pipeline } from './pipeline.js';

/** Options of {@link Peer.attach}, and of the methods of a {@link RemoteRegion}. */
export interface AccessOptions {
  signal?: AbortSignal;
  /** Milliseconds, after which it rejects with `ERR_TIMEOUT`. */
  timeout?: number;
}

/** Whatever one connection asks of its engine about the peer's regions, as promises. A close waits for them. */
export class Attacher {
  private readonly accessor: Accessor;
  private readonly pipeline: Pipeline;

  constructor(readonly connection: DirectConnection) {
    this.accessor = connection.transport.accessor as Accessor;
    this.pipeline = new Pipeline(this.accessor);
  }

  async attach(key: unknown, limits: WaitOptions): Promise<Attachment> {
    const { remoteAddress, remoteRuntime } = this.connection.terms;
    const lack = lackOf('remote memory', this.connection.terms);
    if (lack) throw lack;
    const token = tokenOf(key, remoteRuntime, remoteAddress);
    let attached: Attachment | undefined;
    await this.wait('attach', limits, (done) => {
      let cancelled = false;
      this.accessor.attach(token, (outcome, attachment) => {
        attached = attachment;
        if (!cancelled) done(attachment ? undefined : outcome);
        else if (attachment) this.detach(attachment);
      });
      return () => (cancelled = true);
    });
    return attached as Attachment;
  }

  /** What a mapping fails to do goes to the engine, which knows whether the region is closed or the peer is lost. */
  access(
    name: string,
    limits: WaitOptions,
    access: Omit<Access, 'abortable' | 'done'>,
    mapped: MappedRegion | undefined,
  ): Promise<void> {
    const { verb, offset, local } = access;
    const { length } = local;
    const abortable = limits.signal !== undefined || limits.timeout !== Infinity;
    return this.wait(name, limits, (done) => {
      const ask = (): (() => void) => this.pipeline.add({ ...access, abortable, done });
      if (!mapped || length <= SLICE_BYTES) return ask();
      let cancel = mapped.moveInSlices(verb, offset, local, (moved) => {
        if (moved) done();
        else if (local.length !== length) done(resized(verb === Verb.Get ? 'into' : 'data'));
        else if (this.connection.ended) done(Outcome.Lost);
        else cancel = ask();
      });
      return () => cancel();
    });
  }

  detach({ number }: Attachment): void {
    if (!this.connection.ended) this.accessor.detach(number);
  }

  errorFor(outcome: Outcome): RinglaneError {
    const region = `the region at ${this.connection.terms.remoteAddress}`;
    switch (outcome) {
      case Outcome.Closed:
        return new RinglaneError('ERR_REGION_CLOSED', `${region} has been closed by its owner`);
      case Outcome.ReadOnly:
        return new RinglaneError('ERR_READ_ONLY', `${region} is read-only; expose it with writable: true`);
      case Outcome.OutOfBounds:
        return new RinglaneError('ERR_OUT_OF_BOUNDS', `the access is out of the bounds of ${region}`);
      case Outcome.TooMany:
        return new RinglaneError(
          'ERR_INVALID_ARGUMENT',
          `${RemoteLimit.Attachments} of this peer's regions are attached, which is the limit; close some`,
        );
      default:
        return this.connection.loss();
    }
  }

  /** `start` returns the function that cancels what it has started. */
  private async wait(
    name: string,
    { signal, timeout }: WaitOptions,
    start: (done: Access['done']) => () => void,
  ): Promise<void> {
    const { connection } = this;
    if (connection.refusal) throw connection.refusal;
    const { scheduler, terms } = connection;
    const late = (): RinglaneError =>
      new RinglaneError('ERR_TIMEOUT', `${name} took over ${timeout} ms, with the peer at ${terms.remoteAddress}`);
    connection.countRunning(1);
    try {
      await wait({ signals: signal && [signal], timeout, late, clock: scheduler, hold: scheduler.hold }, (settle) =>
        start((problem) => settle(typeof problem === 'number' ? this.errorFor(problem) : problem)),
      );
    } finally {
      connection.countRunning(-1);
    }
  }
}
