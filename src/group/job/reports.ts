// What the coordinators of a job tell each other. Ranks are the job's, except in a failure.
import { type Failure, isFailure } from '../router/failure.js';

export interface Loss {
  readonly why: string;
  /** The rank closed all its groups, and then its links. */
  readonly departed: boolean;
  /** It is known to take no further part in any group. Otherwise it may live on, paused or beyond a cut in the network. */
  readonly dead: boolean;
  /** It has given up the rank that says so, which had been stopped. */
  readonly afterStop?: boolean;
}

/** Both lists are in the order of the voters. */
export interface Decision {
  /** Those that came. */
  readonly present: readonly number[];
  /** Those that are lost, and are not known to be dead. */
  readonly absent: readonly number[];
}

/** One rank's word to the others of one group. */
export interface Notice {
  readonly group: string;
  readonly from: number;
  readonly failure?: Failure | undefined;
  /** It has closed the group, after this many collectives, and has sent messages to these of the group's ranks. */
  readonly left?: { readonly collectives: number; readonly receivers: readonly number[] };
}

/** As `voters`, null stands for the whole job. */
export type JobReport =
  | readonly ['lost', rank: number, loss: Loss]
  | readonly ['notice', notice: Notice, onward: readonly number[]]
  | readonly ['vote', key: string, voters: readonly number[] | null, decision: Decision | null]
  | readonly ['decision', key: string, decision: Decision];

/** Whether it tells of a loss that is no death. */
export function isSuspicion(report: JobReport): boolean {
  return report[0] === 'lost' && !report[2].dead;
}

export function isReport(fields: unknown[], size: number): boolean {
  const isRank = (value: unknown): boolean => Number.isInteger(value) && Number(value) >= 0 && Number(value) < size;
  const areRanks = (value: unknown): boolean => Array.isArray(value) && value.every(isRank);
  const isDecision = (value: Decision | undefined): boolean => areRanks(value?.present) && areRanks(value?.absent);
  const report = fields as unknown as JobReport;
  if (report[0] === 'lost') return isRank(report[1]) && typeof report[2]?.why === 'string';
  if (report[0] === 'vote') {
    const [, key, voters, decision] = report;
    return (
      typeof key === 'string' && (voters === null || areRanks(voters)) && (decision === null || isDecision(decision))
    );
  }
  if (report[0] === 'decision') return isDecision(report[2]);
  if (report[0] !== 'notice' || !isRank(report[1]?.from) || !areRanks(report[2])) return false;
  const { failure, left } = report[1];
  return (
    (!failure || (Array.isArray(failure) && isFailure(failure))) &&
    (!left || (Number.isInteger(left.collectives) && areRanks(left.receivers)))
  );
}
