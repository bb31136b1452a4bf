import type { Definition } from '../definitions/definition.ts';
import type { Headers, JobRecord } from '../definitions/job-record.ts';
import { DEFAULT_LIMITS, type Limits, MAX_LIMITS } from '../definitions/limits.ts';
import { bytesOf } from '../util/body.ts';
import { readEnvelope } from './envelope.ts';
import { decodePayload } from './payload.ts';
import { detectFormat, toWire } from './wire.ts';

/** A stored job or message, as an operator or a test sees it. */
export interface JobInfo {
  readonly id: string;
  readonly name: string;
  readonly queue: string;
  /** As it was sent, before any schema. Undefined if the body cannot be decoded. */
  readonly payload: unknown;
  /** The bytes as they travel through a broker. For a job, that is its whole envelope. */
  readonly body: Uint8Array;
  readonly headers: Headers;
  readonly attempt: number;
  readonly deferrals: number;
  readonly priority: number;
  readonly enqueuedAt: Date;
  readonly correlationId: string | undefined;
}

export interface HeldJob extends JobInfo {
  readonly dueAt: Date;
}

/** An operator sees the payload of what the default size allows, at any depth that a worker can be set to take. */
const SHOWN: Limits = { ...DEFAULT_LIMITS, depth: MAX_LIMITS.depth };

export function describeJob(job: JobRecord, queue: string, definition?: Definition, limits: Limits = SHOWN): JobInfo {
  const format = definition?.kind === 'message' ? 'message' : detectFormat(job, limits);
  let payload: unknown;
  try {
    const isInEnvelope = format === 'job' && !job.needsEnvelope;
    payload = isInEnvelope
      ? readEnvelope(job.body, limits).payload
      : decodePayload(job.body, definition?.codec, limits);
  } catch {
    // `body` still shows what is there.
  }
  const { id, name, attempt, deferrals, priority, correlationId } = job;
  const { body, headers } = toWire(job, queue, format);
  const enqueuedAt = new Date(job.enqueuedAt);
  return {
    id,
    name,
    queue,
    payload,
    body: bytesOf(body),
    headers,
    attempt,
    deferrals,
    priority,
    enqueuedAt,
    correlationId,
  };
}

export function describeHeldJob(job: JobRecord, queue: string, definition?: Definition): HeldJob {
  return { ...describeJob(job, queue, definition), dueAt: new Date(job.dueAt) };
}
