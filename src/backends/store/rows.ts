// The mapping between a job's record and a store's row. There is no I/O here.
import { type Headers, type JobRecord, type NewJob, NO_HEADERS } from '../../definitions/job-record.ts';
import { readFailure } from '../../formats/dead-letter.ts';
import { PROCESS_NAME } from '../../util/process-name.ts';
import type { Attempt, JobStatus, StoredJob } from '../features.ts';
import type { FoundRow, JobRow, NewRow } from './job-store.ts';

/** What a row's `details` hold. This is a stored format. A field is left out where it has its usual value. */
export interface Details {
  /** Present if a retry's transform has renamed the job. */
  readonly name?: string | undefined;
  readonly headers?: Headers | undefined;
  readonly correlationId?: string | undefined;
  readonly attempt?: number | undefined;
  readonly deferrals?: number | undefined;
  /** Absent if it is the row's `priority`. */
  readonly basePriority?: number | undefined;
  readonly enqueuedDeferred?: boolean | undefined;
  readonly keep?: number | undefined;
  readonly uniqueKey?: string | undefined;
  readonly crashes?: number | undefined;
  readonly progress?: string | undefined;
  /** Why the job was dropped. */
  readonly reason?: string | undefined;
  readonly attempts?: readonly Attempt[] | undefined;
}

const NO_DETAILS: Details = {};

export function readDetails({ details }: JobRow): Details {
  return details === null ? NO_DETAILS : JSON.parse(details);
}

function writeDetails(details: Details): string | null {
  const text = JSON.stringify(details);
  return text === '{}' ? null : text;
}

/** The details that do not come from a job's record. */
export type History = Pick<Details, 'keep' | 'uniqueKey' | 'crashes' | 'progress' | 'reason' | 'attempts'>;

/** `rowName` is the name that the job's row has. */
export function toDetails(job: JobRecord, rowName: string, history: History): string | null {
  return writeDetails({
    name: job.name === rowName ? undefined : job.name,
    headers: job.headers === NO_HEADERS ? undefined : job.headers,
    correlationId: job.correlationId,
    attempt: job.attempt === 1 ? undefined : job.attempt,
    deferrals: job.deferrals || undefined,
    basePriority: job.basePriority === job.priority ? undefined : job.basePriority,
    enqueuedDeferred: job.enqueuedDeferred || undefined,
    keep: history.keep,
    uniqueKey: history.uniqueKey,
    crashes: history.crashes,
    progress: history.progress,
    reason: history.reason,
    attempts: history.attempts,
  });
}

const THIS_WORKER = JSON.stringify(PROCESS_NAME);

/** What `toDetails` gives for a plain job that has succeeded at once in this process, in a quarter of the time. */
export function detailsOfFirstSuccess({ startedAt, duration }: Attempt): string {
  return `{"attempts":[{"startedAt":${startedAt},"duration":${duration},"worker":${THIS_WORKER},"outcome":"done"}]}`;
}

export function toNewRow(job: NewJob, now: number): NewRow {
  const { id, name, body, needsEnvelope, priority, enqueuedAt, dueAt, dueAtIsDate = false, unique, keep } = job;
  const isFirstRound = job.attempt === 1 && job.deferrals === 0 && job.basePriority === priority;
  const isPlain =
    isFirstRound && job.headers === NO_HEADERS && job.correlationId === undefined && !unique && keep === undefined;
  const details = isPlain ? null : toDetails(job, name, { keep, uniqueKey: unique?.key });
  // A job with no delay is ready, even if the clock has just been set back.
  const waiting = dueAt > now && dueAt !== enqueuedAt ? 'held' : 'ready';
  const state = job.kind === 'dead' ? 'dead' : waiting;
  return { id, name, body, needsEnvelope, priority, enqueuedAt, dueAt, details, state, dueAtIsDate, unique };
}

export function toRecord(row: JobRow, details: Details): JobRecord {
  const { id, body, needsEnvelope, priority, enqueuedAt, dueAt } = row;
  const { name = row.name, headers = NO_HEADERS, correlationId, attempt = 1, deferrals = 0 } = details;
  const { basePriority = priority, enqueuedDeferred = false } = details;
  return {
    id,
    name,
    body,
    needsEnvelope,
    envelope: undefined,
    headers,
    correlationId,
    attempt,
    deferrals,
    priority,
    basePriority,
    enqueuedDeferred,
    enqueuedAt,
    dueAt,
  };
}

export function toStatus(row: FoundRow, details: Details = readDetails(row)): JobStatus {
  const { state, result } = row;
  return { state, result, reason: state === 'dead' ? readFailure(toRecord(row, details)).reason : details.reason };
}

export function toStoredJob(row: FoundRow): StoredJob {
  const details = readDetails(row);
  const { progress, attempts = [] } = details;
  return {
    ...toStatus(row, details),
    job: toRecord(row, details),
    queue: row.queue,
    endedAt: row.endedAt,
    progress,
    attempts,
  };
}
