import { copy, isShared, resized, slice } from '../base/bytes.js';
import { List, type Node } from '../base/list.js';
import type { Accessor, Attachment } from '../link/accessor.js';
import { BLOCK_BYTES, MOST_BLOCKS, returnBlock, takeBlock } from '../memory/staging.js';
import { Outcome, Path, RemoteLimit, Verb } from '../protocol/remote-layout.js';

/** One get, put or atomic that the engine carries out. */
export interface Access {
  readonly verb: Verb;
  readonly attachment: Attachment;
  readonly offset: number;
  /** Where the bytes come from or go. For an atomic, its two words. */
  readonly local: Buffer;
  /** Whether its caller may stop waiting. The engine must then never be given `local` itself. */
  readonly abortable: boolean;
  /** Gets what went wrong: an Outcome, or an error. */
  readonly done: (problem?: Outcome | Error) => void;
}

interface AccessProgress {
  readonly access: Access;
  readonly size: number;
  /** Its place in the queue, while some of it has not been started. */
  node: Node<AccessProgress> | undefined;
  started: number;
  running: number;
  problem: Outcome | Error | undefined;
  cancelled: boolean;
}

/** The most that a device moves in one request, to or from the user's own memory. */
const IN_PLACE_BYTES = 1 << 20;

/** Cuts one peer's accesses into pieces, and keeps a bounded number of those with the engine, oldest first. */
export class Pipeline {
  private readonly queue = new List<AccessProgress>();
  private running = 0;

  constructor(private readonly accessor: Accessor) {}

  /** Returns the function that cancels it, after which `local` is not touched and `done` is not called. */
  add(access: Access): () => void {
    const size = access.local.length;
    const job: AccessProgress = {
      access,
      size,
      node: undefined,
      started: 0,
      running: 0,
      problem: undefined,
      cancelled: false,
    };
    job.node = this.queue.push(job);
    this.advance();
    return (): void => {
      job.cancelled = true;
      this.dequeue(job);
    };
  }

  private advance(): void {
    for (let job = this.queue.first; job && this.running < MOST_BLOCKS; job = this.queue.first) {
      if (job.access.local.length === job.size) this.startPiece(job);
      else this.onPiece(job, resized(job.access.verb === Verb.Get ? 'into' : 'data'));
    }
  }

  private startPiece(job: AccessProgress): void {
    const { verb, attachment, offset, local, abortable } = job.access;
    const block = !abortable && isShared(local) ? undefined : takeBlock();
    const oneSided = attachment.path === Path.OneSided;
    const most = oneSided ? (block ? BLOCK_BYTES : IN_PLACE_BYTES) : RemoteLimit.ServedBytes;
    const from = job.started;
    const part = slice(local, from, Math.min(from + most, job.size));
    const length = verb === Verb.Get || verb === Verb.Put ? part.length : 8;
    if (block && verb !== Verb.Get) copy(block, 0, part);
    job.started += part.length;
    job.running++;
    this.running++;
    if (job.started === job.size) this.dequeue(job);
    this.accessor.access(verb, attachment.number, offset + from, block ?? part, length, (outcome) => {
      let problem: AccessProgress['problem'] = outcome === Outcome.Done ? undefined : outcome;
      if (block && verb !== Verb.Put && problem === undefined && !job.cancelled) {
        if (local.length === job.size) copy(local, from, slice(block, 0, length));
        else problem = resized('into');
      }
      if (block) returnBlock(block);
      job.running--;
      this.running--;
      this.onPiece(job, problem);
      if (outcome === Outcome.Lost) for (const waiting of [...this.queue]) this.onPiece(waiting, outcome);
      this.advance();
    });
  }

  private onPiece(job: AccessProgress, problem: AccessProgress['problem']): void {
    job.problem ??= problem;
    if (problem !== undefined) this.dequeue(job);
    if (!job.node && job.running === 0 && !job.cancelled) job.access.done(job.problem);
  }

  private dequeue(job: AccessProgress): void {
    if (job.node) this.queue.remove(job.node);
    job.node = undefined;
  }
}
