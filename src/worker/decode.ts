// Finds a job's handler and gives the job its payload. If that fails, the job gets an outcome in place of a run.

import { without } from '../definitions/job-record.ts';
import { retryRule } from '../definitions/retry.ts';
import { validate } from '../definitions/schema.ts';
import { readEnvelope } from '../formats/envelope.ts';
import { headerBytes, maxHeaderBytesOnWire, REFUSED_SINCE } from '../formats/headers.ts';
import { decodePayload } from '../formats/payload.ts';
import { abortable, withTimeout } from '../util/async.ts';
import { codeOf, errorMessage } from '../util/errors.ts';
import { matching, parseValue } from '../util/options.ts';
import type { ActiveJob } from './active-job.ts';
import type { Handler } from './handler.ts';

const keyRule = matching<string>('a string', (key) => typeof key === 'string');

/** A message goes to its queue's only handler. Its name may be another, as on a fan-out subscription. */
export function findHandler({ queue, handlers, record }: ActiveJob): Handler | undefined {
  return handlers.get(queue.format === 'job' ? record.name : queue.name);
}

/** Gives a promise only if the schema is asynchronous. It never throws or rejects. */
export function decodeJob(job: ActiveJob): Promise<void> | undefined {
  const { record, queue, delivery } = job;
  const { limits } = job.worker;
  if (delivery.decodeError?.cause === 'no-handler') return refuse(job, 'no-handler', delivery.decodeError.reason);
  if (delivery.decodeError) return failAsMalformed(job, delivery.decodeError.reason);
  if (headerBytes(record.headers) > maxHeaderBytesOnWire(limits))
    return failAsMalformed(job, 'the headers are too large');

  const isInEnvelope = queue.format === 'job' && !record.needsEnvelope;
  let payload: unknown;
  try {
    if (isInEnvelope) payload = (record.envelope ?? readEnvelope(record.body, limits)).payload;
  } catch (error) {
    return failAsMalformed(job, 'malformed envelope', error);
  }

  const handler = findHandler(job);
  if (!handler) return refuse(job, 'no-handler', `this worker has no handler for ${record.name}`);
  job.handler = handler;
  try {
    if (!isInEnvelope) payload = decodePayload(record.body, handler.definition.codec, limits);
  } catch (error) {
    return failAsMalformed(job, errorMessage(error));
  }

  try {
    const checked = validate(handler.definition.schema, payload);
    return checked instanceof Promise ? awaitSchema(job, handler, checked) : accept(job, handler, checked);
  } catch (error) {
    return schemaFailed(job, error);
  }
}

/** A schema that answers asynchronously gets as long as its handler does. */
export function withinSchemaTimeout<T>(checking: Promise<T>, { timeout }: Handler, signal: AbortSignal): Promise<T> {
  return withTimeout(timeout, abortable(checking, signal), () => {
    throw new Error(`its schema did not answer within the timeout of ${timeout} ms`);
  });
}

/** A pause or a stop can end the wait. The schema's late answer then changes nothing. */
function awaitSchema(job: ActiveJob, handler: Handler, checking: Promise<unknown>): Promise<void> {
  const decoding = withinSchemaTimeout(checking, handler, job.worker.stopping).then(
    (payload) => job.outcome ?? accept(job, handler, payload),
    (error) => schemaFailed(job, error),
  );
  return job.waitFor(decoding);
}

/** Asks the handler's own functions about the payload. A failure there counts as a failure of the handler. */
function accept(job: ActiveJob, { retry, retryFor, key, rateLimit }: Handler, payload: unknown): undefined {
  const { record } = job;
  if (REFUSED_SINCE in record.headers) job.record = { ...record, headers: without(record.headers, [REFUSED_SINCE]) };
  job.payload = payload;
  job.retry = retry;
  try {
    if (retryFor) job.retry = { ...retry, ...parseValue("retry's result", retryFor(payload), retryRule) };
    if (key) job.key = parseValue("key's result", key(payload), keyRule);
    if (rateLimit?.key) job.rateKey = parseValue("rateLimit.key's result", rateLimit.key(payload), keyRule);
  } catch (error) {
    job.recordError(error);
  }
}

/** A schema that says no may be older than the job's producer. One that throws or hangs is just broken. */
function schemaFailed(job: ActiveJob, error: unknown): undefined {
  if (codeOf(error) === 'invalid-payload') refuse(job, 'decode', errorMessage(error));
  else failAsMalformed(job, errorMessage(error));
}

function refuse(job: ActiveJob, cause: 'no-handler' | 'decode', reason: string): undefined {
  job.setOutcome({ kind: 'refuse', cause, reason });
}

/** No newer worker could read it either, so it dies at once. */
function failAsMalformed(job: ActiveJob, reason: string, error?: unknown): undefined {
  // With one handler, its `deadLetter` option also covers what is too broken to name a handler.
  if (job.handlers.size === 1) [job.handler] = job.handlers.values();
  job.setOutcome({ kind: 'fail', cause: 'decode', reason, error });
}
