// A dead letter is the job that died, with headers that tell why.
import type { Definition } from '../definitions/definition.ts';
import { type Headers, type JobRecord, type NewJob, without } from '../definitions/job-record.ts';
import type { Limits } from '../definitions/limits.ts';
import { escapeControls, truncate } from '../util/text.ts';
import { readCount } from './counters.ts';
import { describeJob, type JobInfo } from './job-info.ts';

export const DEATH_CAUSES = ['fatal', 'exhausted', 'no-handler', 'decode', 'crashed', 'unknown'] as const;

/** Why a job died. `unknown` is for a dead letter that another program wrote. */
export type DeathCause = (typeof DEATH_CAUSES)[number];

export interface Failure {
  readonly cause: DeathCause;
  /** One line, of at most 1,000 characters. */
  readonly reason: string;
  /** At most 4,000 characters. */
  readonly stack: string | undefined;
  /** The attempt on which it died. */
  readonly attempt: number;
  /** If another program wrote the letter without this, it is the time of the enqueue, or 1970 if that is unknown too. */
  readonly diedAt: Date;
}

export interface DeadLetter extends JobInfo, Failure {}

export const MAX_REASON_LENGTH = 1000;
export const MAX_STACK_LENGTH = 4000;

const REASON = 'x-death-reason';
const QUEUE = 'x-original-queue';
const ATTEMPTS = 'x-attempts';
const CAUSE = 'x-holdfast-cause';
const DIED_AT = 'x-holdfast-died-at';
const STACK = 'x-holdfast-stack';
export const FAILURE_HEADERS: readonly string[] = [REASON, QUEUE, ATTEMPTS, CAUSE, DIED_AT, STACK];

function oneLine(text: string, max: number): string {
  return truncate(escapeControls(truncate(text, max)), max).trim();
}

export function addFailureHeaders(job: JobRecord, queue: string, failure: Failure): NewJob {
  const headers: Record<string, string> = {
    ...withoutFailureHeaders(job.headers),
    [REASON]: oneLine(failure.reason, MAX_REASON_LENGTH),
    [QUEUE]: queue,
    [ATTEMPTS]: `${failure.attempt}`,
    [CAUSE]: failure.cause,
    [DIED_AT]: `${failure.diedAt.getTime()}`,
  };
  if (failure.stack !== undefined) headers[STACK] = oneLine(failure.stack, MAX_STACK_LENGTH);
  return { ...job, headers, kind: 'dead', dueAt: failure.diedAt.getTime() };
}

export function hasTimeOfDeath({ headers }: JobRecord): boolean {
  return readCount(headers[DIED_AT]) !== undefined;
}

export function readFailure(job: JobRecord): Failure {
  const { headers } = job;
  return {
    cause: DEATH_CAUSES.find((cause) => cause === headers[CAUSE]) ?? 'unknown',
    reason: headers[REASON] ?? 'no reason was recorded',
    stack: headers[STACK]?.replaceAll('\\n', '\n'),
    attempt: readCount(headers[ATTEMPTS]) ?? 1,
    diedAt: new Date(readCount(headers[DIED_AT]) ?? job.enqueuedAt),
  };
}

export function withoutFailureHeaders(headers: Headers): Headers {
  return without(headers, FAILURE_HEADERS);
}

export function readDeadLetter(
  job: JobRecord,
  queue: string,
  definition: Definition | undefined,
  limits?: Limits,
): DeadLetter {
  const failure = readFailure(job);
  const enqueuedAt = job.enqueuedAt || failure.diedAt.getTime();
  const info = describeJob(
    { ...job, enqueuedAt, headers: withoutFailureHeaders(job.headers) },
    queue,
    definition,
    limits,
  );
  return { ...info, ...failure };
}
