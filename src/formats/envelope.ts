import { textOf } from '../contract/index.ts';
import { HoldfastError } from '../support/errors.ts';
import { label } from '../support/options.ts';
import { basePriorityOf, type Format, needsBasePriority } from './format.ts';
import { parseJson } from './json.ts';
import { setMembers } from './json-text.ts';
import { checkSize } from './payload.ts';

/** What a body may have beyond its payload. */
const ENVELOPE_BYTES = 4096;

const LAST_DATE = 8.64e15;

const isCount = (value: unknown): value is number => Number.isSafeInteger(value) && (value as number) >= 0;

/** Ids and names go on into AMQP properties, which take 255 bytes. Most are too short to need counting. */
const isName = (value: unknown): value is string =>
  typeof value === 'string' && (value.length <= 85 || label.read(value, '') !== undefined);

function malformed(field: string): HoldfastError {
  return new HoldfastError('invalid-payload', `the envelope has no valid ${field}`);
}

/** A job: one JSON object that holds the payload together with its name and counters. */
export const envelope: Format = {
  write({ name, queue }, { id, payload, headers, correlationId, priority, deferrals, enqueuedAt, dueAt, unique }) {
    const correlation = correlationId === undefined ? '' : `"correlation_id":${JSON.stringify(correlationId)},`;
    const body =
      `{"job_id":"${id}","job_type":${JSON.stringify(name)},"queue":${JSON.stringify(queue.name)},"attempt":1,` +
      `"enqueued_at_ms":${enqueuedAt},"deferrals":${deferrals},"priority":${priority},${correlation}"payload":${payload}}`;
    const kind = deferrals > 0 ? 'deferral' : undefined;
    return { id, name, body, headers, priority, enqueuedAt, dueAt, kind, unique, counters: { attempt: 1, deferrals } };
  },

  read(packet, { depth, payloadBytes }) {
    checkSize(packet.body, payloadBytes + ENVELOPE_BYTES);
    const fields = (parseJson(textOf(packet.body), depth + 1) ?? {}) as Record<string, unknown>;
    const { job_id: id, job_type: name, attempt, enqueued_at_ms: enqueuedAt, payload } = fields;
    const deferrals = fields.deferrals ?? 0;
    const priority = fields.priority ?? 0;
    const correlationId = fields.correlation_id ?? undefined;
    if (!isName(id)) throw malformed('job_id');
    if (!isName(name)) throw malformed('job_type');
    if (!isCount(attempt) || attempt === 0) throw malformed('attempt');
    if (!isCount(enqueuedAt) || enqueuedAt > LAST_DATE) throw malformed('enqueued_at_ms');
    if (!isCount(deferrals)) throw malformed('deferrals');
    if (!isCount(priority)) throw malformed('priority');
    if (correlationId !== undefined && typeof correlationId !== 'string') throw malformed('correlation_id');
    if (payload === undefined) throw malformed('payload');
    const written = isCount(fields.base_priority) ? fields.base_priority : undefined;
    const basePriority = basePriorityOf(written, deferrals, priority);
    return { id, name, attempt, enqueuedAt, deferrals, priority, basePriority, correlationId, payload };
  },

  payload: (_packet, reading) => reading.payload,

  copy({ body: original, headers }, { id, enqueuedAt, ...was }, next, dueAt) {
    const { name, attempt, deferrals, priority } = next;
    const members = new Map<string, string>()
      .set('attempt', `${attempt}`)
      .set('deferrals', `${deferrals}`)
      .set('priority', `${priority}`);
    if (needsBasePriority(next)) members.set('base_priority', `${next.basePriority}`);
    if (name !== was.name) members.set('job_type', JSON.stringify(name));
    const body = setMembers(textOf(original), members);
    const kind = deferrals > was.deferrals ? 'deferral' : undefined;
    return { id, name, body, headers, priority, enqueuedAt, dueAt, kind, unique: undefined, counters: next };
  },
};
