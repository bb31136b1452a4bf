import { type Body, type Outgoing, textOf } from '../contract/index.ts';
import { HoldfastError } from '../util/errors.ts';
import { identifier } from '../util/options.ts';
import { basePriorityOf, type Format, needsBasePriority, type Reading } from './format.ts';
import { parseJson } from './json.ts';
import { setMembers } from './json-text.ts';
import { checkSize } from './payload.ts';

/** What a body may have beyond its payload. */
const ENVELOPE_BYTES = 4096;

const LAST_DATE = 8.64e15;

const FIRST_ROUND = { attempt: 1, deferrals: 0 };

const isCount = (value: unknown): value is number => Number.isSafeInteger(value) && (value as number) >= 0;

/** Ids and names go on into AMQP properties, which take 255 bytes. Most are too short to need counting. */
const isName = (value: unknown): value is string =>
  typeof value === 'string' && (value.length <= 85 || identifier.read(value, '') !== undefined);

function malformed(field: string): HoldfastError {
  return new HoldfastError('invalid-payload', `the envelope has no valid ${field}`);
}

/** A job: one JSON object that holds the payload together with its name and counters. */
export const envelope: Format = {
  write({ name, queue }, draft) {
    const { id, payload, headers, correlationId, priority, deferrals, enqueuedAt, dueAt, dueAtIsDate, unique } = draft;
    const correlation = correlationId === undefined ? '' : `"correlation_id":${JSON.stringify(correlationId)},`;
    // Other programs count only the deferrals that a handler asked for, while `ctx.deferrals` counts this one too.
    const deferred = deferrals > 0 ? '"enqueued_deferred":true,' : '';
    const body =
      `{"job_id":"${id}","job_type":${JSON.stringify(name)},"queue":${JSON.stringify(queue.name)},"attempt":1,` +
      `"enqueued_at_ms":${enqueuedAt},"deferrals":0,"priority":${priority},${deferred}${correlation}"payload":${payload}}`;
    const kind = deferrals > 0 ? 'deferral' : undefined;
    return { id, name, body, headers, priority, enqueuedAt, dueAt, dueAtIsDate, kind, unique, counters: FIRST_ROUND };
  },

  read(packet, { depth, payloadBytes }) {
    checkSize(packet.body, payloadBytes + ENVELOPE_BYTES);
    const fields = (parseJson(textOf(packet.body), depth + 1) ?? {}) as Record<string, unknown>;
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
    return {
      id,
      name,
      attempt,
      enqueuedAt,
      deferrals,
      priority,
      basePriority,
      correlationId,
      enqueuedDeferred,
      payload,
    };
  },

  payload: (_packet, reading) => reading.payload,

  copy({ body: original, headers }, { id, enqueuedAt, ...was }, next, dueAt) {
    const { name, attempt, deferrals, priority } = next;
    // A redrive starts the deferrals again.
    const enqueuedDeferred = was.enqueuedDeferred === true && deferrals > 0;
    const counters = { attempt, deferrals: deferrals - Number(enqueuedDeferred) };
    const members = new Map<string, string>()
      .set('attempt', `${attempt}`)
      .set('deferrals', `${counters.deferrals}`)
      .set('priority', `${priority}`);
    if (was.enqueuedDeferred) members.set('enqueued_deferred', `${enqueuedDeferred}`);
    if (needsBasePriority(next)) members.set('base_priority', `${next.basePriority}`);
    if (name !== was.name) members.set('job_type', JSON.stringify(name));
    const body = setMembers(textOf(original), members);
    const kind = deferrals > was.deferrals ? 'deferral' : undefined;
    return { id, name, body, headers, priority, enqueuedAt, dueAt, kind, unique: undefined, counters };
  },
};

/** The counters as they stand in the envelope. */
export function countersOf({ attempt, deferrals, enqueuedDeferred = false }: Reading): Outgoing['counters'] {
  return { attempt, deferrals: deferrals - Number(enqueuedDeferred) };
}

/** A valid envelope with another `queue`, which is what other programs route a job by. */
export function withQueue(body: Body, queue: string): string {
  return setMembers(textOf(body), new Map([['queue', JSON.stringify(queue)]]));
}
