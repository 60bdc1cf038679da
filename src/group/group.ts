import { checkInteger, checkOptions, checkSignal, checkTag, withoutOptions } from '../base/arguments.js';
import { type Data, toBytes, viewBytes } from '../base/bytes.js';
import { invalidArgument } from '../base/errors.js';
import { type DirectConnection, type LinkStats, linkStats } from '../connection/stats.js';
import { ANY } from '../messaging/keys.js';
import type { Algorithm } from './collective/choice.js';
import { allgather, alltoall, barrier, broadcast, gather, scatter } from './collective/movement.js';
import { type NumericArray, type Operation, readOperands } from './collective/operands.js';
import type { Program } from './collective/program.js';
import { allreduce, reduce } from './collective/reduction.js';
import type { Communicator } from './communicator/communicator.js';
import { type CollectiveOptions, runWithDeadline } from './communicator/deadline.js';

/** A message from a rank. */
export interface GroupMessage {
  data: Buffer;
  tag: number;
  from: number;
}

/** One group's counters, as this rank sees them. */
export interface GroupStats {
  rank: number;
  size: number;
  /** The ranks to which this one has a link of its own. */
  links: (LinkStats & { rank: number })[];
  /** The ranks that it reaches through rank 0. */
  relayedRanks: number[];
  /** Messages that it has passed on, if it is rank 0. */
  relayedMessages: number;
  /** Collectives that have finished. */
  collectives: number;
}

/** `root` is 0 by default, and `algorithm` is `'auto'`. Both must be the same on every rank. */
type Rooted = CollectiveOptions & { root?: number };
type Chosen = CollectiveOptions & { algorithm?: Algorithm };

const COMMON = ['signal', 'timeout'] as const;

function asMessage(data: Buffer, tag: number, from: number): GroupMessage {
  return { data, tag, from };
}

function checkAlgorithm(algorithm: unknown = 'auto'): Algorithm {
  if (algorithm === 'auto' || algorithm === 'tree' || algorithm === 'ring') return algorithm;
  throw invalidArgument('algorithm', algorithm, "'auto', 'tree' or 'ring'");
}

/**
 * The processes of one job. Ranks call collectives in the same order, and need not await one before they start the
 * next. A lost rank or a failed collective fails the group: pending and later operations reject on every rank.
 */
export class Group implements AsyncDisposable {
  /** This process's number, from 0. */
  readonly rank: number;
  /** How many ranks there are. */
  readonly size: number;
  readonly #communicator: Communicator;

  /** @internal */
  constructor(communicator: Communicator) {
    this.#communicator = communicator;
    this.rank = communicator.plan.rank;
    this.size = communicator.plan.size;
  }

  /** Resolves when `data` may be reused. A rank can send to itself. */
  async send(to: number, data: Data, options?: { tag?: number; signal?: AbortSignal }): Promise<void> {
    const { tag = 0, signal } = checkOptions(options, ['tag', 'signal']);
    checkSignal(signal);
    const communicator = this.#communicator;
    if (communicator.refusal) throw communicator.refusal;
    try {
      await communicator.messages.send(this.#checkRank('to', to), toBytes(data), checkTag(tag), signal);
    } catch (error) {
      // A connection's own error does not say which rank is at fault, and the group's does.
      const aborted = signal?.aborted && error === signal.reason;
      throw communicator.over && !aborted ? communicator.refusal : error;
    }
  }

  /** Resolves to the oldest message that matches. Without `from` or `tag`, any does. */
  async recv(options?: {
    from?: number;
    tag?: number;
    into?: ArrayBufferView;
    signal?: AbortSignal;
  }): Promise<GroupMessage> {
    const { from, tag, into, signal } = checkOptions(options, ['from', 'tag', 'into', 'signal']);
    checkSignal(signal);
    return await this.#communicator.messages.mailbox.receive(
      from === undefined ? ANY : this.#checkRank('from', from),
      tag === undefined ? ANY : checkTag(tag),
      into === undefined ? undefined : viewBytes('into', into),
      signal,
      asMessage,
    );
  }

  /** Resolves once every rank has called it. */
  async barrier(options?: CollectiveOptions): Promise<void> {
    await this.#run('barrier()', barrier(this.#communicator.sequencer), checkOptions(options, COMMON));
  }

  /** Resolves to every rank's data, in rank order. Sizes may differ. */
  async allgather(data: Data, options?: Chosen): Promise<Buffer[]> {
    const given = checkOptions(options, [...COMMON, 'algorithm']);
    const algorithm = checkAlgorithm(given.algorithm);
    return await this.#run(
      `allgather(${algorithm})`,
      allgather(this.#communicator.sequencer, toBytes(data), algorithm),
      given,
    );
  }

  /** Resolves to the root's data. What other ranks pass is ignored. */
  async broadcast(data: Data | undefined, options?: Rooted & Chosen): Promise<Buffer> {
    const given = checkOptions(options, [...COMMON, 'root', 'algorithm']);
    const root = this.#checkRank('root', given.root ?? 0);
    const algorithm = checkAlgorithm(given.algorithm);
    const program = broadcast(
      this.#communicator.sequencer,
      root === this.rank ? toBytes(data) : undefined,
      root,
      algorithm,
    );
    return await this.#run(`broadcast(root ${root}, ${algorithm})`, program, given);
  }

  /** Resolves at the root to every rank's data, in rank order, and elsewhere to `undefined`. */
  async gather(data: Data, options?: Rooted): Promise<Buffer[] | undefined> {
    const given = checkOptions(options, [...COMMON, 'root']);
    const root = this.#checkRank('root', given.root ?? 0);
    return await this.#run(`gather(root ${root})`, gather(this.#communicator.sequencer, toBytes(data), root), given);
  }

  /** The root gives one part for each rank, and each resolves to its own. */
  async scatter(parts: readonly Data[] | undefined, options?: Rooted): Promise<Buffer> {
    const given = checkOptions(options, [...COMMON, 'root']);
    const root = this.#checkRank('root', given.root ?? 0);
    const program = scatter(
      this.#communicator.sequencer,
      root === this.rank ? this.#checkParts(parts) : undefined,
      root,
    );
    return await this.#run(`scatter(root ${root})`, program, given);
  }

  /** Sends `parts[r]` to rank r, and resolves to what each rank sent to this one. */
  async alltoall(parts: readonly Data[], options?: CollectiveOptions): Promise<Buffer[]> {
    const given = checkOptions(options, COMMON);
    return await this.#run('alltoall()', alltoall(this.#communicator.sequencer, this.#checkParts(parts)), given);
  }

  /** Combines all ranks' arrays, element by element. Every rank gets the same bits. `into` may be the input. */
  async allreduce<T extends NumericArray>(array: T, op: Operation, options?: Chosen & { into?: T }): Promise<T> {
    const given = checkOptions(options, [...COMMON, 'into', 'algorithm']);
    const operands = readOperands(array, op, given.into, checkAlgorithm(given.algorithm));
    const output = operands.output();
    const program = allreduce(this.#communicator.sequencer, operands, output.bytes);
    await this.#run(`allreduce(${operands.description}, ${operands.algorithm})`, program, given);
    return output.array;
  }

  /** Like {@link allreduce}, but only the root gets the result. The others resolve to `undefined`. */
  async reduce<T extends NumericArray>(
    array: T,
    op: Operation,
    options?: Rooted & Chosen & { into?: T },
  ): Promise<T | undefined> {
    const given = checkOptions(options, [...COMMON, 'root', 'into', 'algorithm']);
    const root = this.#checkRank('root', given.root ?? 0);
    const operands = readOperands(array, op, given.into, checkAlgorithm(given.algorithm));
    const output = root === this.rank ? operands.output() : undefined;
    const program = reduce(this.#communicator.sequencer, operands, output?.bytes, root);
    await this.#run(`reduce(${operands.description}, root ${root}, ${operands.algorithm})`, program, given);
    return output?.array;
  }

  /** This group's entry in {@link Runtime.stats}. */
  stats(): GroupStats {
    const { router, sequencer } = this.#communicator;
    const routes = [...router.routes].sort(([a], [b]) => a - b);
    return {
      rank: this.rank,
      size: this.size,
      links: routes.flatMap(([rank, { state }]) =>
        state.is === 'direct' ? { rank, ...linkStats(state.connection as DirectConnection) } : [],
      ),
      relayedRanks: routes.flatMap(([rank, { state }]) => (state.is === 'relayed' ? rank : [])),
      relayedMessages: router.relayed,
      collectives: sequencer.finished,
    };
  }

  /** Finishes this rank's operations, and waits for all ranks to close. It runs by itself on a natural exit. */
  close(...none: []): Promise<void> {
    return withoutOptions('close', none, () => this.#communicator.close());
  }

  /** The same as {@link close}. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #checkRank(name: string, rank: unknown): number {
    return checkInteger(name, rank, 0, this.size - 1);
  }

  #checkParts(parts: unknown): Uint8Array[] {
    if (!Array.isArray(parts) || parts.length !== this.size) {
      throw invalidArgument('parts', parts, `an array of ${this.size}, one for each rank`);
    }
    return Array.from(parts, (part, rank) => toBytes(part, `parts[${rank}]`));
  }

  #run<T>(signature: string, program: Program<T>, options: CollectiveOptions): Promise<T> {
    return runWithDeadline(this.#communicator, signature, program, options);
  }
}
