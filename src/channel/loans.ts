import type { SegmentExchange } from '../link/segment-exchange.js';
import { Claim, Lease, type Lender } from '../memory/claim.js';
import { capacityFor, SegmentPool } from '../memory/pool.js';
import { PoolReaders } from '../memory/readers.js';
import { Fate, type Segment } from '../memory/segment.js';
import { type Export, Exports } from './exports.js';
import { Imports } from './imports.js';
import { MOST_SEGMENTS } from './kinds.js';
import type { Output } from './output.js';
import { checkSize, type Terms } from './terms.js';

/** A staged message is copied in one go, which must not hold up the event loop for long. */
const MOST_STAGED_BYTES = 16 << 20;

/** How a claim's bytes can reach the peer. */
export type Passage = 'reference' | 'copy' | 'not yet known';

function passageBy(mapping: Export | undefined): Passage {
  return !mapping ? 'copy' : mapping.state === 'mapped' ? 'reference' : 'not yet known';
}

/**
 * The messages of one connection that stay where they are, in segments that both ends map.
 *
 * A loan's segment is offered to the peer's engine, which maps it once. After that, a Loan frame names it, and a Return
 * frame gives it back. If either end cannot map it, the same calls send a copy. Once a peer has borrowed on a channel,
 * large ordinary messages are staged: copied into spare segments, and sent in the same way.
 *
 * Each process counts the claims on a lease, its own and those of the peers that it has passed it to, and answers for
 * all of them to whoever it had it from (src/memory/claim.ts). So a chain of holders unwinds to the lender's pool. A
 * lost peer's claims end with its connection, but that memory is never written again, since the peer may still be
 * reading.
 *
 * A lease is excused when something other than its pool bounds it: a subscriber's pins (src/topics/pins.ts), or the
 * windows and places of calls that were given up. A Return frame carries that back to the lender, whose pool stops
 * waiting for it. That is why a stopped viewer does not stall a camera two processes away.
 *
 * A mapping cannot be taken from another process. So a segment is offered to another user only if that user is among
 * its pool's readers (src/memory/readers.ts), and it is not used again once that one has left. A topic's files are
 * sealed against all writes but the publisher's.
 */
export class Loans {
  /** For this peer alone. */
  readonly pool: SegmentPool;
  readonly exports: Exports;
  readonly imports: Imports;
  /** How many messages have been sent by reference. */
  shared = 0;
  private readonly exchange: SegmentExchange | undefined;
  private stagedBytes = 0;
  private readonly stager: Lender = {
    onExcused(): void {},
    onEnded: ({ segment, fate }) => {
      this.countStaged(-segment.size);
      this.pool.putBack(segment, fate);
    },
  };

  constructor(
    private readonly output: Output,
    private readonly terms: Terms,
  ) {
    const { exchange, scheduler } = output.transport;
    const readers = exchange && new PoolReaders();
    const host = {
      maxLoanBytes: terms.maxLoanBytes,
      hold: scheduler.hold,
      catchUp: (): void => scheduler.catchUp(),
      checkSize: (size: number): void => checkSize(size, terms),
    };
    readers?.add(exchange);
    this.exchange = exchange;
    this.exports = new Exports(output, exchange, terms.info ?? terms);
    this.imports = new Imports(output, exchange);
    this.pool = new SegmentPool(`peer ${terms.remoteAddress}`, host, readers, (segment) => {
      // Now, so that the peer maps it while the user fills it.
      if (!this.exports.mappingFor(segment, false))
        throw new Error(`it is stopped, or has ${MOST_SEGMENTS} pieces of memory mapped`);
    });
  }

  passageOf(claim: Claim): Passage {
    const { segment, frozen, diverged } = claim.lease;
    if (this.imports.canSendBack(claim)) return 'reference';
    return diverged ? 'copy' : passageBy(this.exports.mappingFor(segment, frozen));
  }

  /** Hands the peer a claim whose passage is by reference. Returns the message's serial. */
  send(channel: number, tag: number, claim: Claim): number {
    const { segment, frozen, size } = claim.lease;
    this.shared++;
    if (this.imports.canSendBack(claim))
      return this.output.loan(channel, tag, size, this.imports.sendBack(claim), true);
    const mapping = this.exports.mappingFor(segment, frozen) as Export;
    mapping.lease = claim.pass();
    return this.output.loan(channel, tag, size, mapping.id, false);
  }

  /**
   * Memory that the peer has mapped, for a copy of a large message. It never makes a loan wait. If there is none, it
   * returns undefined and allocates some for the next such message.
   */
  stage(size: number): Claim | undefined {
    return size <= MOST_STAGED_BYTES && this.prepareStage(size) === 'reference' ? this.takeStage(size) : undefined;
  }

  /** Says whether `takeStage` can be called. */
  prepareStage(size: number): Passage {
    const capacity = capacityFor(size);
    const segment = this.exchange && (this.pool.takeSpare(capacity) ?? this.growFor(capacity));
    if (!segment) return 'copy';
    const passage = passageBy(this.exports.mappingFor(segment, false));
    this.pool.putBack(segment, Fate.Reuse);
    return passage;
  }

  takeStage(size: number): Claim {
    const segment = this.pool.takeSpare(capacityFor(size)) as Segment;
    this.countStaged(segment.size);
    return new Claim(new Lease(segment, size, this.stager));
  }

  /** Call once the transport has ended. */
  close(): void {
    this.exports.close();
    this.imports.close();
  }

  private countStaged(bytes: number): void {
    this.stagedBytes += bytes;
    this.output.account.addOutbound(bytes);
  }

  /** Enough for a full window, one message beyond it, and one that is being read. */
  private growFor(capacity: number): Segment | undefined {
    const room = this.stagedBytes <= this.terms.remoteWindow + capacity;
    return room && !this.pool.closed ? this.pool.grow(capacity) : undefined;
  }
}
