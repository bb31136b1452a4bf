// How a row changes, for each thing that can happen to a job. There is no I/O here.
import type { JobRecord } from '../../definitions/job-record.ts';
import { processName } from '../../util/process-name.ts';
import type { Settlement } from '../backend.ts';
import type { Attempt, JobState } from '../features.ts';
import type { FoundRow, JobRow, RowChange } from './job-store.ts';
import { type Details, detailsOfFirstSuccess, type History, readDetails, toDetails, toRecord } from './rows.ts';

/** A job's record lists this many of its latest attempts. */
const MAX_ATTEMPTS_KEPT = 20;

/** A row, with its details already parsed. */
export interface ParsedRow {
  readonly queue: string;
  readonly row: JobRow;
  readonly details: Details;
  readonly job: JobRecord;
}

/** What a worker's settlement does to its job. */
export function settled(from: ParsedRow, { transition, attempt, progress, keep }: Settlement, now: number): RowChange {
  const { details, job } = from;
  const history: History = {
    keep: details.keep,
    uniqueKey: details.uniqueKey,
    crashes: (transition.to === 'running' && transition.crashes) || undefined,
    progress: progress ?? details.progress,
    reason: transition.to === 'dropped' ? transition.reason : undefined,
    attempts: withAttempt(details, attempt),
  };
  switch (transition.to) {
    case 'done':
      return change(from, 'done', job, history, { endedAt: now, keep, result: transition.result });
    case 'dropped':
      return change(from, 'dropped', job, history, { endedAt: now, keep });
    case 'forwarded':
      return change(from, 'done', job, history, { endedAt: now, keep: 0 });
    case 'dead':
      return change(from, 'dead', transition.job, history, { endedAt: now });
    case 'held':
      return change(from, transition.job.dueAt > now ? 'held' : 'ready', transition.job, history);
    case 'ready':
    case 'running':
      return change(from, transition.to, job, history);
  }
}

/** The job's worker has stopped without settling it. The worker lives, so the job has not killed it. */
export function handedBack(row: FoundRow): RowChange {
  const from = parse(row);
  return change(from, 'ready', from.job, { ...from.details, crashes: undefined });
}

/** The job's worker has died. A job that was a suspect already had its count raised before it ran. */
export function rescued(row: FoundRow): RowChange {
  const from = parse(row);
  return change(from, 'ready', from.job, { ...from.details, crashes: from.details.crashes || 1 });
}

export function cancelled(row: FoundRow, now: number): RowChange | undefined {
  if (row.endedAt !== undefined) return undefined;
  const from = parse(row);
  const { claim } = row;
  const attempt: Attempt | undefined = claim && {
    startedAt: claim.since,
    duration: Math.max(0, now - claim.since),
    worker: processName(claim.worker.host, claim.worker.pid),
    outcome: 'cancelled',
  };
  const history = { ...from.details, attempts: withAttempt(from.details, attempt) };
  return change(from, 'cancelled', from.job, history, { endedAt: now, keep: from.details.keep });
}

export function madeReady(row: FoundRow, now: number): RowChange | undefined {
  if (row.state !== 'held') return undefined;
  const from = parse(row);
  return change(from, 'ready', { ...from.job, dueAt: now }, from.details);
}

/** The job keeps the history of its attempts. */
export function redriven(row: FoundRow, next: JobRecord): RowChange {
  const from = parse(row);
  return change(from, 'ready', next, { ...from.details, progress: undefined });
}

export function purged(row: FoundRow, now: number): RowChange {
  const from = parse(row);
  return change(from, 'dropped', from.job, from.details, { endedAt: now, keep: 0 });
}

function parse(row: FoundRow): ParsedRow {
  const details = readDetails(row);
  return { queue: row.queue, row, details, job: toRecord(row, details) };
}

function withAttempt({ attempts }: Details, attempt: Attempt | undefined): Details['attempts'] {
  if (!attempt) return attempts;
  return attempts ? [...attempts, attempt].slice(-MAX_ATTEMPTS_KEPT) : [attempt];
}

function detailsAfter({ row }: ParsedRow, state: JobState, next: JobRecord, history: History): string | null {
  const attempt = history.attempts?.[0];
  const isFirstSuccess = state === 'done' && row.details === null && history.progress === undefined;
  return isFirstSuccess && attempt ? detailsOfFirstSuccess(attempt) : toDetails(next, row.name, history);
}

type Ending = Partial<Pick<RowChange, 'endedAt' | 'keep' | 'result'>>;

/** A job whose `next` record is the one that it had stays at its place in line. One that ends frees its unique key. */
function change(from: ParsedRow, state: JobState, next: JobRecord, history: History, ending?: Ending): RowChange {
  return {
    seq: from.row.seq,
    queue: from.queue,
    state,
    priority: next.priority,
    dueAt: next.dueAt,
    keepsPlace: !ending && next === from.job,
    details: ending?.keep === 0 ? null : detailsAfter(from, state, next, history),
    endedAt: ending?.endedAt,
    keep: ending?.keep,
    result: ending?.result,
    freedKey: ending && history.uniqueKey,
  };
}
