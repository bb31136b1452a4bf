// A message on the wire: the bare payload, with its counters in headers.
import { type Counters, type Headers, type JobRecord, without } from '../definitions/job-record.ts';
import { basePriorityOf, needsBasePriority, readCount } from './counters.ts';

/** The header that counts a message's retries: absent on the first delivery, then '1', '2' and so on. */
export const RETRY_COUNT_HEADER = 'x-ruststream-retry-count';
export const CORRELATION_ID_HEADER = 'correlation-id';

const DEFERRALS = 'x-holdfast-deferrals';
const BASE_PRIORITY = 'x-holdfast-base-priority';

export function readCounterHeaders(headers: Headers, priority: number): Counters {
  const attempt = (readCount(headers[RETRY_COUNT_HEADER]) ?? 0) + 1;
  const deferrals = readCount(headers[DEFERRALS]) ?? 0;
  const basePriority = basePriorityOf(readCount(headers[BASE_PRIORITY]), deferrals, priority);
  return { attempt, deferrals, priority, basePriority, enqueuedDeferred: false };
}

/** A message's headers, with its current counters among them. */
export function withCounterHeaders(job: JobRecord): Headers {
  let headers = withCount(job.headers, RETRY_COUNT_HEADER, job.attempt - 1);
  headers = withCount(headers, DEFERRALS, job.deferrals);
  return withCount(headers, BASE_PRIORITY, needsBasePriority(job) ? job.basePriority : 0);
}

function withCount(headers: Headers, name: string, count: number): Headers {
  if ((readCount(headers[name]) ?? 0) === count) return headers;
  return count === 0 ? without(headers, [name]) : { ...headers, [name]: `${count}` };
}
