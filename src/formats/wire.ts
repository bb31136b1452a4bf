// The mapping between a job's record and what travels through a broker, written once for all brokers.
import type { Headers, JobRecord, NewJob } from '../definitions/job-record.ts';
import { type Limits, MAX_LIMITS } from '../definitions/limits.ts';
import type { QueueSpec } from '../definitions/queue.ts';
import type { Body } from '../util/body.ts';
import { deferralsOnWire, tryReadEnvelope, updateEnvelope, writeEnvelope } from './envelope.ts';
import { CORRELATION_ID_HEADER, readCounterHeaders, withCounterHeaders } from './message.ts';

export type Format = QueueSpec['format'];

/** A job or a message as a broker carries it. Its counters are inside `body` or among `headers`. */
export interface WireMessage
  extends Pick<
    NewJob,
    'id' | 'name' | 'body' | 'headers' | 'priority' | 'enqueuedAt' | 'dueAt' | 'dueAtIsDate' | 'kind'
  > {
  /** The counters in a valid envelope, for a broker that shows them to people beside the body. */
  readonly counters?: { readonly attempt: number; readonly deferrals: number } | undefined;
}

export function toWire(job: NewJob, queue: string, format: Format): WireMessage {
  const { id, name, priority, enqueuedAt, dueAt, dueAtIsDate, kind } = job;
  const envelope = format === 'job' ? envelopeFor(job, queue) : undefined;
  const counters = envelope === undefined ? undefined : { attempt: job.attempt, deferrals: deferralsOnWire(job) };
  const headers = headersOnWire(job, format);
  return { id, name, body: envelope ?? job.body, headers, priority, enqueuedAt, dueAt, dueAtIsDate, kind, counters };
}

export function headersOnWire(job: JobRecord, format: Format): Headers {
  return format === 'message' ? withCounterHeaders(job) : job.headers;
}

/** Gives nothing for a malformed body, which is passed on unchanged. */
function envelopeFor(job: JobRecord, queue: string): Body | undefined {
  if (job.needsEnvelope) return writeEnvelope(job, queue);
  const written = job.envelope === undefined ? tryReadEnvelope(job.body, MAX_LIMITS) : job.envelope;
  return written ? updateEnvelope(job, written) : undefined;
}

/** Never throws. A job whose body is no envelope gets the counters of a first attempt, and fails when it is decoded. */
export function fromWire(message: WireMessage, format: Format, limits: Limits = MAX_LIMITS): JobRecord {
  const { body, headers, dueAt } = message;
  const envelope = format === 'job' ? tryReadEnvelope(body, limits) : undefined;
  const { id, name, enqueuedAt } = envelope ?? message;
  const { attempt, deferrals, priority, basePriority, enqueuedDeferred } =
    envelope ?? readCounterHeaders(headers, message.priority);
  const correlationId = envelope ? envelope.correlationId : headers[CORRELATION_ID_HEADER];
  return {
    id,
    name,
    body,
    needsEnvelope: false,
    envelope,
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

/** For an operator who knows a queue only by its name. Whatever is not an envelope is taken for a message. */
export function detectFormat(
  { body, needsEnvelope }: { body: Body; needsEnvelope?: boolean },
  limits: Limits = MAX_LIMITS,
): Format {
  return needsEnvelope || tryReadEnvelope(body, limits) ? 'job' : 'message';
}
