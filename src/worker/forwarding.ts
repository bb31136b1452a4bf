// Sends retries and dead letters to another queue. Until they can go, they are held in their own queue with a header
// that says where to, so they are as durable as any other held job.
import type { Transition } from '../backends/backend.ts';
import { isPermanent } from '../backends/errors.ts';
import { type JobRecord, type NewJob, without } from '../definitions/job-record.ts';
import type { QueueSpec } from '../definitions/queue.ts';
import { readFailure } from '../formats/dead-letter.ts';
import { withQueue } from '../formats/envelope.ts';
import { maxHeaderBytesOnWire, ownHeaders, readHeaders } from '../formats/headers.ts';
import { fromWire, headersOnWire, toWire } from '../formats/wire.ts';
import { bytesOf } from '../util/body.ts';
import { errorMessage } from '../util/errors.ts';
import { identifier, parseValue, record as recordRule } from '../util/options.ts';
import type { ActiveJob } from './active-job.ts';
import { type Destination, destinationOf } from './destinations.ts';
import type { RetrySlot } from './handler.ts';

const DESTINATION = 'x-holdfast-forward';
const RETRY_AFTER_MS = 5000;

export function hasDestination({ headers }: JobRecord): boolean {
  return headers[DESTINATION] !== undefined;
}

function withDestination(job: JobRecord, { slot, handler, queue }: Destination): NewJob {
  const destination = new URLSearchParams({ slot, handler: handler.definition.name, queue: queue.name });
  return { ...job, kind: undefined, headers: { ...job.headers, [DESTINATION]: destination.toString() } };
}

/** Applies the handler's `outRetry` option to a job that is about to be held for a retry. */
export function throughRetrySlot(job: ActiveJob, retry: NewJob): NewJob {
  const { handler, queue, worker } = job;
  const destination = handler && destinationOf(handler, 'outRetry', worker.backend);
  if (!destination) return retry;
  const { to, transform } = handler.outRetry as RetrySlot;
  // A fan-out subscription gets messages of many names, and a retry keeps its own unless the slot gives another.
  let edited = queue.format === 'message' && to ? { ...retry, name: destination.queue.name } : retry;
  try {
    if (transform) edited = applyTransform(job, edited, transform);
  } catch (error) {
    // A broken transform must not cost the job its retry.
    worker.events.problem(`The outRetry transform of ${retry.name} failed, so the copy is not edited`, error);
  }
  // A job's name chooses its handler, and a message's name chooses its queue.
  const [from, target] = queue.format === 'job' ? [queue.name, destination.queue.name] : [retry.name, edited.name];
  if (destination.backend === worker.backend && target === from) return edited;
  const marked = { ...edited, name: queue.format === 'job' ? edited.name : retry.name };
  return withDestination(marked, { ...destination, queue: { ...destination.queue, name: target } });
}

function applyTransform(
  { record, queue, worker }: ActiveJob,
  retry: NewJob,
  transform: NonNullable<RetrySlot['transform']>,
): NewJob {
  const { id, name, attempt } = record;
  const { headers, body } = toWire(record, queue.name, queue.format);
  const draft = { name: retry.name, headers: { ...headersOnWire(retry, queue.format) } };
  const returned = transform(draft, {
    id,
    name,
    queue: queue.name,
    attempt,
    headers: { ...headers },
    body: Buffer.from(bytesOf(body)),
  });
  const copy = typeof returned === 'object' && returned !== null ? returned : draft;
  const edited = readHeaders(
    parseValue("The copy's headers", copy.headers, recordRule),
    maxHeaderBytesOnWire(worker.limits),
  );
  return {
    ...retry,
    name: parseValue("The copy's name", copy.name, identifier),
    headers: { ...edited, ...ownHeaders(retry.headers) },
  };
}

/**
 * Sends on a job that has been held for its destination. It gives nothing if the destination can never take the job,
 * whose outcome is then a failure.
 */
export async function forwardWaitingJob(job: ActiveJob): Promise<Transition | undefined> {
  const mark = new URLSearchParams(job.record.headers[DESTINATION]);
  const isDead = mark.get('slot') === 'deadLetter';
  const handler = job.handlers.get(mark.get('handler') ?? '');
  // Only a transform can choose a queue, so without one the header is not trusted with that.
  const name = !isDead && handler?.outRetry?.transform ? identifier.read(mark.get('queue'), '') : undefined;
  const destination = handler && destinationOf(handler, isDead ? 'deadLetter' : 'outRetry', job.worker.backend, name);
  const record = { ...job.record, headers: without(job.record.headers, [DESTINATION]) };
  job.record = record;
  job.handler = handler;

  // There is no destination if the handler has lost that option since the job was held. The job then stays here.
  const sent = destination && (await forward(job, record, destination));
  if (sent && 'to' in sent) return sent;
  if (isDead) return { to: 'dead', job: { ...record, kind: 'dead' } };
  if (!sent) return { to: 'held', job: record };
  const reason = `it cannot be sent to ${destination.queue.name}: ${errorMessage(sent.refusal)}`;
  job.outcome = { kind: 'fail', cause: 'fatal', reason, error: undefined };
  return undefined;
}

/** Gives the transition that follows a try at sending, or the destination's error if that can never take the job. */
export async function forward(
  { queue, worker }: ActiveJob,
  job: JobRecord,
  destination: Destination,
): Promise<Transition | { refusal: unknown }> {
  const where = `${destination.queue.name} on ${destination.backend.address}`;
  try {
    await destination.backend.enqueue(destination.queue, [addressedTo(destination, job, queue)]);
  } catch (error) {
    if (isPermanent(error)) {
      worker.events.problem(`A job can never be forwarded to ${where}`, error);
      return { refusal: error };
    }
    worker.events.problem(`Nothing can be forwarded to ${where} for now`, error);
    return { to: 'held', job: withDestination({ ...job, dueAt: worker.clock.now() + RETRY_AFTER_MS }, destination) };
  }
  const isHere = destination.backend.address === worker.backend.address;
  if (destination.slot === 'outRetry')
    return isHere ? { to: 'forwarded' } : { to: 'dropped', reason: `its retry went to ${where}` };
  return { to: 'dropped', reason: `${readFailure(job).reason} (its dead letter went to ${where})` };
}

/** The job as its destination is to get it. It goes by way of the wire format, since the two queues' formats may differ. */
function addressedTo({ backend, queue }: Destination, job: JobRecord, source: QueueSpec): NewJob {
  const message = toWire(job, queue.name, source.format);
  const name = queue.format === 'message' ? queue.name : message.name;
  const arriving = fromWire({ ...message, name }, queue.format);
  return {
    ...arriving,
    body: arriving.envelope ? withQueue(arriving.body, queue.name) : arriving.body,
    priority: Math.min(arriving.priority, queue.maxPriority),
    dueAt: backend.clock?.now() ?? Date.now(),
  };
}
