// A job on the wire: one JSON object that holds the payload together with its name and counters.
import type { Counters, Envelope, JobRecord } from '../definitions/job-record.ts';
import type { Limits } from '../definitions/limits.ts';
import { type Body, textOf } from '../util/body.ts';
import { HoldfastError } from '../util/errors.ts';
import { identifier } from '../util/options.ts';
import { basePriorityOf, needsBasePriority } from './counters.ts';
import { parseJson } from './json.ts';
import { setMembers } from './json-text.ts';
import { checkSize } from './payload.ts';

/** What a body may have beyond its payload. */
const ENVELOPE_BYTES = 4096;

const LAST_DATE = 8.64e15;

const isCount = (value: unknown): value is number => Number.isSafeInteger(value) && (value as number) >= 0;

/** Ids and names go on into AMQP properties, which take 255 bytes. Most are too short to need counting. */
const isName = (value: unknown): value is string =>
  typeof value === 'string' && (value.length <= 85 || identifier.read(value, '') !== undefined);

function malformed(field: string): HoldfastError {
  return new HoldfastError('invalid-payload', `the envelope has no valid ${field}`);
}

/** Other programs count only the deferrals that a handler asked for, while `ctx.deferrals` counts `producer.defer` too. */
export function deferralsOnWire({ deferrals, enqueuedDeferred }: Counters): number {
  return deferrals - Number(enqueuedDeferred);
}

/** Puts an envelope around a job whose body is its payload alone. */
export function writeEnvelope(job: JobRecord, queue: string): string {
  const { id, name, attempt, enqueuedAt, priority, correlationId } = job;
  const deferred = job.enqueuedDeferred ? '"enqueued_deferred":true,' : '';
  const base = needsBasePriority(job) ? `"base_priority":${job.basePriority},` : '';
  const correlation = correlationId === undefined ? '' : `"correlation_id":${JSON.stringify(correlationId)},`;
  return (
    `{"job_id":"${id}","job_type":${JSON.stringify(name)},"queue":${JSON.stringify(queue)},"attempt":${attempt},` +
    `"enqueued_at_ms":${enqueuedAt},"deferrals":${deferralsOnWire(job)},"priority":${priority},` +
    `${deferred}${base}${correlation}"payload":${textOf(job.body)}}`
  );
}

/** Throws if the body is no envelope, or passes the limits. */
export function readEnvelope(body: Body, { depth, payloadBytes }: Limits): Envelope {
  checkSize(body, payloadBytes + ENVELOPE_BYTES);
  const fields = (parseJson(textOf(body), depth + 1) ?? {}) as Record<string, unknown>;
  const { job_id: id, job_type: name, attempt, enqueued_at_ms: enqueuedAt, payload } = fields;
  const counted = fields.deferrals ?? 0;
  const priority = fields.priority ?? 0;
  const correlationId = fields.correlation_id ?? undefined;
  if (!isName(id)) throw malformed('job_id');
  if (!isName(name)) throw malformed('job_type');
  if (!isCount(attempt) || attempt === 0) throw malformed('attempt');
  if (!isCount(enqueuedAt) || enqueuedAt > LAST_DATE) throw malformed('enqueued_at_ms');
  if (!isCount(counted)) throw malformed('deferrals');
  if (!isCount(priority)) throw malformed('priority');
  if (correlationId !== undefined && typeof correlationId !== 'string') throw malformed('correlation_id');
  if (payload === undefined) throw malformed('payload');
  const enqueuedDeferred = fields.enqueued_deferred === true;
  const deferrals = counted + Number(enqueuedDeferred);
  const written = isCount(fields.base_priority) ? fields.base_priority : undefined;
  const basePriority = basePriorityOf(written, deferrals, priority);
  return { id, name, attempt, enqueuedAt, deferrals, priority, basePriority, correlationId, enqueuedDeferred, payload };
}

/** Gives `null` where `readEnvelope` throws. */
export function tryReadEnvelope(body: Body, limits: Limits): Envelope | null {
  try {
    return readEnvelope(body, limits);
  } catch {
    return null;
  }
}

/** Writes a job's name and counters into the envelope that it came in. Every other byte stays as it is. */
export function updateEnvelope(job: JobRecord, written: Envelope): Body {
  const { name, attempt, deferrals, priority, enqueuedDeferred } = job;
  const sameRound = attempt === written.attempt && deferrals === written.deferrals && priority === written.priority;
  if (sameRound && name === written.name && enqueuedDeferred === written.enqueuedDeferred) return job.body;
  const members = new Map<string, string>()
    .set('attempt', `${attempt}`)
    .set('deferrals', `${deferralsOnWire(job)}`)
    .set('priority', `${priority}`);
  if (written.enqueuedDeferred) members.set('enqueued_deferred', `${enqueuedDeferred}`);
  if (needsBasePriority(job)) members.set('base_priority', `${job.basePriority}`);
  if (name !== written.name) members.set('job_type', JSON.stringify(name));
  return setMembers(textOf(job.body), members);
}

/** A valid envelope with another `queue`, which is what other programs route a job by. */
export function withQueue(body: Body, queue: string): string {
  return setMembers(textOf(body), new Map([['queue', JSON.stringify(queue)]]));
}
