import { reasonOf } from '../base/abort.js';
import {
  checkBoolean,
  checkInteger,
  checkOptions,
  checkSignal,
  checkTag,
  checkTimeout,
  withoutOptions,
} from '../base/arguments.js';
import { type Data, toBytes, viewBytes } from '../base/bytes.js';
import type { RinglaneError } from '../base/errors.js';
import { ANY, wantedKey } from '../messages/keys.js';
import { checkAlgorithm, checkColor, checkCounts, checkKey, checkParts } from './arguments.js';
import { abridge, barrierCall, moveCall, reductionCall } from './collective/calls.js';
import type { Algorithm } from './collective/choice.js';
import type { NumericArray } from './collective/elements.js';
import { allgather, alltoall, broadcast, gather, scatter } from './collective/move.js';
import { Contribution, type Operation, type Reducer } from './collective/operands.js';
import type { Site } from './collective/program.js';
import { Scalar } from './collective/scalar.js';
import type { CollectiveCall } from './collective/sequencer.js';
import type { Communicator } from './communicator/communicator.js';
import { type CollectiveOptions, checkDeadline, runWithDeadline } from './communicator/limits.js';
import { Plans } from './communicator/plans.js';
import { leftGroup } from './communicator/point-to-point.js';
import { type ShrinkOptions, shrink, split } from './communicator/subgroups.js';
import { type GroupStats, groupStats } from './stats.js';

/** A message from a rank. */
export interface GroupMessage {
  data: Buffer;
  tag: number;
  from: number;
}

/** What `group.probe` tells of a message. */
export interface GroupMessageInfo {
  from: number;
  tag: number;
  size: number;
}

/** Options of `group.split`. */
export interface SplitOptions extends CollectiveOptions {
  /** Ranks of one color form a group. `'host'` stands for this host, and a rank with `undefined` joins none. */
  color: number | 'host' | undefined;
  /** The new ranks follow the keys, and where those are equal, the old ranks. */
  key?: number;
}

/** `root` is 0 by default, and `algorithm` is `'auto'`. Both must be the same on every rank. */
type Rooted = CollectiveOptions & { root?: number };
type Chosen = CollectiveOptions & { algorithm?: Algorithm };
/**
 * The parts go there end to end, and the collective resolves to it. It may overlap the input. If it is too small, this
 * rank alone gets `ERR_MESSAGE_TOO_LARGE`.
 */
type Into<T> = CollectiveOptions & { into: T };
type MaybeInto<T> = CollectiveOptions & { into?: T };
type Matching = { from?: number; tag?: number; signal?: AbortSignal; timeout?: number };
type Reducible = NumericArray | number | bigint;
type Op<T = NumericArray> = Operation | Reducer<T>;

const COMMON = ['signal', 'timeout'] as const;
const INTO = [...COMMON, 'into'] as const;
const ROOTED = [...INTO, 'root'] as const;
const CHOSEN = [...INTO, 'algorithm'] as const;
const ROOTED_CHOSEN = [...ROOTED, 'algorithm'] as const;

/** The options of each collective. */
const OPTIONS = {
  barrier: COMMON,
  allgather: CHOSEN,
  broadcast: ROOTED_CHOSEN,
  gather: ROOTED,
  scatter: ROOTED,
  alltoall: INTO,
  allreduce: CHOSEN,
  reduce: ROOTED_CHOSEN,
  reduceScatter: [...INTO, 'counts'],
  scan: [...INTO, 'exclusive'],
};

function asMessage(data: Buffer, tag: number, from: number): GroupMessage {
  return { data, tag, from };
}

function asInfo(data: Buffer, tag: number, from: number): GroupMessageInfo {
  return { from, tag, size: data.length };
}

/**
 * The processes of one job, or some of them. Ranks call collectives in the same order, and need not await one before
 * they start the next. A lost rank or a failed collective fails the group: pending and later operations reject on every
 * rank.
 *
 * Other groups go on, except one that was using the relay of a hub that is lost, since messages may have gone with the
 * hub. A rank that was stopped for longer than `peerTimeout` blames no other: its operations reject with its own number
 * in `ranks`.
 *
 * The parts that a collective resolves to without `into` each have an ArrayBuffer of their own, or like small messages
 * lie in one that cannot be detached. Above 64 KiB, a part always has its own.
 */
export class Group implements AsyncDisposable {
  /** This process's number, from 0. */
  readonly rank: number;
  /** How many ranks there are. */
  readonly size: number;
  /**
   * This process's number among the group's ranks on its host. A rank with another host name or network namespace
   * counts as another host's.
   */
  readonly localRank: number;
  /** How many of those there are. */
  readonly localSize: number;
  readonly #communicator: Communicator;
  readonly #site: Site;
  readonly #plans: Record<keyof typeof OPTIONS, Plans>;
  #shrunk: Promise<Group> | undefined;

  /** @internal */
  constructor(communicator: Communicator) {
    const { rank, size, hostNames } = communicator;
    const local = [...hostNames.keys()].filter((other) => hostNames[other] === hostNames[rank]);
    this.#communicator = communicator;
    this.#site = communicator.sequencer;
    this.#plans = Object.fromEntries(
      Object.entries(OPTIONS).map(([name, known]) => [name, new Plans(communicator, known)]),
    ) as Record<keyof typeof OPTIONS, Plans>;
    this.rank = rank;
    this.size = size;
    this.localRank = local.indexOf(rank);
    this.localSize = local.length;
  }

  /**
   * Resolves when `data` may be reused. Order holds for each pair of ranks, and a rank can send to itself. If it would
   * have to wait for a rank that has left, it rejects with `ERR_PEER_CLOSED`, and the group goes on.
   */
  async send(to: number, data: Data, options?: { tag?: number; signal?: AbortSignal }): Promise<void> {
    const { tag = 0, signal } = checkOptions(options, ['tag', 'signal']);
    checkSignal(signal);
    const communicator = this.#communicator;
    if (communicator.refusal) throw communicator.refusal;
    try {
      await communicator.messages.send(this.#checkRank('to', to), toBytes(data), checkTag(tag), signal);
    } catch (error) {
      if (signal?.aborted && error === reasonOf(signal)) throw error;
      // A connection's own error does not say which rank is at fault.
      if (communicator.over) throw communicator.refusal;
      const { code, ranks } = error as RinglaneError;
      throw code === 'ERR_PEER_CLOSED' && !ranks ? leftGroup([to], 'and will not read this message') : error;
    }
  }

  /**
   * Resolves to the oldest message that matches. Without `from` or `tag`, any does. With a `tag`, it passes the
   * messages that have others. A timeout loses no message. If only ranks that have left could answer, it rejects with
   * `ERR_PEER_CLOSED`. The group goes on after either.
   */
  async recv(options?: Matching & { into?: ArrayBufferView }): Promise<GroupMessage> {
    const { from, tag, into, signal, timeout } = checkOptions(options, ['from', 'tag', 'into', ...COMMON]);
    checkSignal(signal);
    const key = this.#wantedKey(from, tag);
    const target = into === undefined ? undefined : viewBytes('into', into);
    return await this.#communicator.messages.mailbox.receive(key, target, signal, checkTimeout(timeout), asMessage);
  }

  /** Waits as {@link recv} does, and tells of the message, which stays. */
  async probe(options?: Matching): Promise<GroupMessageInfo> {
    const { from, tag, signal, timeout } = checkOptions(options, ['from', 'tag', ...COMMON]);
    checkSignal(signal);
    return await this.#communicator.messages.mailbox.probe(
      this.#wantedKey(from, tag),
      signal,
      checkTimeout(timeout),
      asInfo,
    );
  }

  /** Resolves once every rank has called it. */
  barrier(options?: CollectiveOptions): Promise<void> {
    return this.#run(this.#plans.barrier, undefined, undefined, options, () => barrierCall(this.#site, 'barrier()'));
  }

  /** Resolves to every rank's data, in rank order. Sizes may differ. */
  allgather<T extends ArrayBufferView>(data: Data, options: Chosen & Into<T>): Promise<T>;
  allgather(data: Data, options?: Chosen): Promise<Buffer[]>;
  allgather(data: Data, options?: Chosen & MaybeInto<ArrayBufferView>): Promise<unknown> {
    return this.#run(this.#plans.allgather, data, undefined, options, ({ into, algorithm: given }) => {
      const algorithm = checkAlgorithm(given);
      const move = { parts: [toBytes(data)], root: 0, algorithm, into };
      return moveCall(this.#site, `allgather(${algorithm})`, allgather, move);
    });
  }

  /** Resolves to the root's data. What other ranks pass is ignored. */
  broadcast<T extends ArrayBufferView>(data: Data | undefined, options: Rooted & Chosen & Into<T>): Promise<T>;
  broadcast(data: Data | undefined, options?: Rooted & Chosen): Promise<Buffer>;
  broadcast(data: Data | undefined, options?: Rooted & Chosen & MaybeInto<ArrayBufferView>): Promise<unknown> {
    return this.#run(this.#plans.broadcast, data, undefined, options, (given) => {
      const root = this.#checkRank('root', given.root ?? 0);
      const algorithm = checkAlgorithm(given.algorithm);
      const move = { parts: root === this.rank ? [toBytes(data)] : [], root, algorithm, into: given.into };
      return moveCall(this.#site, `broadcast(root ${root}, ${algorithm})`, broadcast, move);
    });
  }

  /** Resolves at the root to every rank's data, in rank order, and elsewhere to `undefined`. */
  gather<T extends ArrayBufferView>(data: Data, options: Rooted & Into<T>): Promise<T | undefined>;
  gather(data: Data, options?: Rooted): Promise<Buffer[] | undefined>;
  gather(data: Data, options?: Rooted & MaybeInto<ArrayBufferView>): Promise<unknown> {
    return this.#run(this.#plans.gather, data, undefined, options, (given) => {
      const root = this.#checkRank('root', given.root ?? 0);
      const into = root === this.rank ? given.into : undefined;
      const move = { parts: [toBytes(data)], root, algorithm: 'auto', into } as const;
      return moveCall(this.#site, `gather(root ${root})`, gather, move);
    });
  }

  /** The root gives one part for each rank, and each resolves to its own. */
  scatter<T extends ArrayBufferView>(parts: readonly Data[] | undefined, options: Rooted & Into<T>): Promise<T>;
  scatter(parts: readonly Data[] | undefined, options?: Rooted): Promise<Buffer>;
  scatter(parts: readonly Data[] | undefined, options?: Rooted & MaybeInto<ArrayBufferView>): Promise<unknown> {
    return this.#run(this.#plans.scatter, parts, undefined, options, (given) => {
      const root = this.#checkRank('root', given.root ?? 0);
      const own = root === this.rank ? checkParts(parts, this.size) : [];
      const move = { parts: own, root, algorithm: 'auto', into: given.into } as const;
      return moveCall(this.#site, `scatter(root ${root})`, scatter, move);
    });
  }

  /** Sends `parts[r]` to rank r, and resolves to what each rank sent to this one. */
  alltoall<T extends ArrayBufferView>(parts: readonly Data[], options: Into<T>): Promise<T>;
  alltoall(parts: readonly Data[], options?: CollectiveOptions): Promise<Buffer[]>;
  alltoall(parts: readonly Data[], options?: MaybeInto<ArrayBufferView>): Promise<unknown> {
    return this.#run(this.#plans.alltoall, parts, undefined, options, ({ into }) => {
      const move = { parts: checkParts(parts, this.size), root: 0, algorithm: 'auto', into } as const;
      return moveCall(this.#site, 'alltoall()', alltoall, move);
    });
  }

  /** Combines all ranks' arrays, element by element. Every rank gets the same bits. `into` may be the input. */
  allreduce(value: number, op: Operation, options?: Chosen): Promise<number>;
  allreduce(value: bigint, op: Operation, options?: Chosen): Promise<bigint>;
  allreduce<T extends NumericArray>(array: T, op: Op<T>, options?: Chosen & MaybeInto<T>): Promise<T>;
  allreduce(value: Reducible, op: Op, options?: Chosen & MaybeInto<NumericArray>): Promise<unknown> {
    return this.#run(this.#plans.allreduce, value, op, options, ({ into, algorithm }) => {
      const scalar = Scalar.of(value, op, into);
      const own = new Contribution(scalar ?? (value as NumericArray), op, checkAlgorithm(algorithm));
      const { array, out } = own.output(scalar?.array ?? into);
      return reductionCall(this.#site, own, { is: 'allreduce', out }, own.algorithm, () => scalar?.take() ?? array);
    });
  }

  /** Like {@link allreduce}, but only the root gets the result. The others resolve to `undefined`. */
  reduce(value: number, op: Operation, options?: Rooted & Chosen): Promise<number | undefined>;
  reduce(value: bigint, op: Operation, options?: Rooted & Chosen): Promise<bigint | undefined>;
  reduce<T extends NumericArray>(array: T, op: Op<T>, options?: Rooted & Chosen & MaybeInto<T>): Promise<T | undefined>;
  reduce(value: Reducible, op: Op, options?: Rooted & Chosen & MaybeInto<NumericArray>): Promise<unknown> {
    return this.#run(this.#plans.reduce, value, op, options, (given) => {
      const root = this.#checkRank('root', given.root ?? 0);
      const scalar = Scalar.of(value, op, given.into);
      const own = new Contribution(scalar ?? (value as NumericArray), op, checkAlgorithm(given.algorithm));
      const output = root === this.rank || given.into ? own.output(scalar?.array ?? given.into) : undefined;
      const out = root === this.rank ? output?.out : undefined;
      const result = (): unknown => out && (scalar?.take() ?? output?.array);
      return reductionCall(this.#site, own, { is: 'reduce', out, root }, `root ${root}, ${own.algorithm}`, result);
    });
  }

  /** Like {@link allreduce}, but rank r gets only the rth block, of `counts[r]` elements. By default they are nearly equal. */
  reduceScatter<T extends NumericArray>(
    array: T,
    op: Op<T>,
    options?: MaybeInto<T> & { counts?: ArrayLike<number> },
  ): Promise<T> {
    return this.#run(this.#plans.reduceScatter, array, op, options, ({ into, counts }) => {
      const own = new Contribution(array, op, 'auto');
      const starts = checkCounts(counts, array.length, this.size);
      const output = own.output(into, starts[this.rank + 1] - starts[this.rank]);
      const goal = {
        is: 'reduceScatter',
        out: output.out,
        offsets: starts.map((start) => start * own.elementBytes),
      } as const;
      return reductionCall(this.#site, own, goal, `blocks from ${abridge(starts.slice(0, -1))}`, () => output.array);
    });
  }

  /**
   * Combines the arrays of the ranks up to this one, or if `exclusive`, before it. Rank 0 then gets the identity of
   * `op`.
   *
   * For `'avg'` and for a function, the identity is zeros.
   */
  scan(value: number, op: Operation, options?: CollectiveOptions & { exclusive?: boolean }): Promise<number>;
  scan(value: bigint, op: Operation, options?: CollectiveOptions & { exclusive?: boolean }): Promise<bigint>;
  scan<T extends NumericArray>(array: T, op: Op<T>, options?: MaybeInto<T> & { exclusive?: boolean }): Promise<T>;
  scan(value: Reducible, op: Op, options?: MaybeInto<NumericArray> & { exclusive?: boolean }): Promise<unknown> {
    return this.#run(this.#plans.scan, value, op, options, ({ into, exclusive = false }) => {
      const scalar = Scalar.of(value, op, into);
      const own = new Contribution(scalar ?? (value as NumericArray), op, 'auto');
      const { array, out } = own.output(scalar?.array ?? into);
      const identity = checkBoolean('exclusive', exclusive) ? (): Uint8Array => own.identity() : undefined;
      const detail = exclusive ? 'exclusive' : 'inclusive';
      return reductionCall(this.#site, own, { is: 'scan', out, identity }, detail, () => scalar?.take() ?? array);
    });
  }

  /** A collective that makes a group of the ranks of each color. It lives, fails and is closed apart from this one. */
  split(options: SplitOptions & { color: number | 'host' }): Promise<Group>;
  split(options: SplitOptions): Promise<Group | undefined>;
  async split(options: SplitOptions): Promise<Group | undefined> {
    const [color, key] = this.#check(
      options,
      [...COMMON, 'color', 'key'],
      (given) => [checkColor(given), checkKey(given.key ?? 0)] as const,
    );
    const child = await split(this.#communicator, color, key, options);
    return child && new Group(child);
  }

  /**
   * Resolves to a group of the ranks that are neither lost nor have closed this one, in their old order. This group is
   * closed. They must all call it, and all get the same ranks, even if rank 0 is the one lost or more die meanwhile. A
   * rank that dies too late to be left out fails the new group, which can shrink again. A rank whose `shrink` is
   * aborted or times out leaves, and the others go on without it.
   *
   * After a pause or a cut in the network, only the side with a quorum gets a group: see {@link ShrinkOptions.quorum}.
   * The others leave the group with `ERR_PEER_LOST`, whose `ranks` may be going on elsewhere.
   */
  async shrink(options?: ShrinkOptions): Promise<Group> {
    const given = this.#check(options, [...COMMON, 'quorum'], ({ quorum = true, ...rest }) => ({
      ...rest,
      quorum: checkBoolean('quorum', quorum),
    }));
    if (!this.#shrunk) this.#communicator.closed.signal.throwIfAborted();
    this.#shrunk ??= shrink(this.#communicator, given).then((survivors) => new Group(survivors));
    return await this.#shrunk;
  }

  /** This group's entry in {@link Runtime.stats}. */
  stats(): GroupStats {
    return groupStats(this.#communicator);
  }

  /**
   * Finishes this rank's operations. If this is its last group of the job, it then waits for all ranks, however long they
   * work. It runs by itself on a natural exit.
   */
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

  #wantedKey(from: unknown, tag: unknown): number {
    return wantedKey(from === undefined ? ANY : this.#checkRank('from', from), tag);
  }

  /** `read` checks a collective's other arguments. A call that is refused still takes its place in the sequence. */
  #check<O extends CollectiveOptions, T>(
    options: O | undefined,
    known: readonly (keyof O)[],
    read: (given: Partial<O>) => T,
  ): T {
    try {
      const given = checkOptions(options, known);
      if (options) checkDeadline(given);
      return read(given);
    } catch (error) {
      this.#communicator.refuse();
      throw error;
    }
  }

  #run<O extends CollectiveOptions, T>(
    plans: Plans,
    data: unknown,
    op: unknown,
    options: O | undefined,
    read: (given: Partial<O>) => CollectiveCall<T>,
  ): Promise<T> {
    try {
      const repeated = plans.repeat(data, op, options) as Promise<T> | undefined;
      if (repeated) return repeated;
      const call = this.#check(options, plans.known as (keyof O)[], read);
      return runWithDeadline(this.#communicator, plans.recording(data, op, options, call), options);
    } catch (error) {
      return Promise.reject(error);
    }
  }
}
