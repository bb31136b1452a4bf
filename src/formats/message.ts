import { without } from '../contract/index.ts';
import { basePriorityOf, type Format, needsBasePriority } from './format.ts';
import { decodePayload } from './payload.ts';

/** The header that counts a message's retries: absent on the first delivery, then '1', '2' and so on. */
export const RETRY_COUNT_HEADER = 'x-ruststream-retry-count';

const DEFERRALS = 'x-holdfast-deferrals';
const BASE_PRIORITY = 'x-holdfast-base-priority';
const CORRELATION_ID = 'correlation-id';

/** Anything but an unsigned integer counts as absent. A huge one is capped, so that adding to it stays exact. */
export function readCount(value: string | undefined): number | undefined {
  return value !== undefined && /^\d+$/.test(value) ? Math.min(Number(value), 2 ** 52) : undefined;
}

/** A message: the bare payload, with its counters in headers. */
export const message: Format = {
  write({ name }, draft) {
    const { id, payload: body, correlationId, priority, deferrals, enqueuedAt, dueAt, dueAtIsDate, unique } = draft;
    let { headers } = draft;
    if (correlationId !== undefined) headers = { ...headers, [CORRELATION_ID]: correlationId };
    if (deferrals > 0) headers = { ...headers, [DEFERRALS]: `${deferrals}` };
    const kind = deferrals > 0 ? 'deferral' : undefined;
    return { id, name, body, headers, priority, enqueuedAt, dueAt, dueAtIsDate, kind, unique, counters: undefined };
  },

  read({ id, name, headers, priority, enqueuedAt }) {
    const attempt = (readCount(headers[RETRY_COUNT_HEADER]) ?? 0) + 1;
    const deferrals = readCount(headers[DEFERRALS]) ?? 0;
    const basePriority = basePriorityOf(readCount(headers[BASE_PRIORITY]), deferrals, priority);
    return { id, name, attempt, enqueuedAt, deferrals, priority, basePriority, correlationId: headers[CORRELATION_ID] };
  },

  payload: (packet, _reading, definition, limits) => decodePayload(packet.body, definition?.codec, limits),

  copy({ id, body, enqueuedAt, headers: original }, was, next, dueAt) {
    const { name, attempt, deferrals, priority } = next;
    const reset = [attempt === 1 ? [RETRY_COUNT_HEADER] : [], deferrals === 0 ? [DEFERRALS, BASE_PRIORITY] : []];
    const headers = { ...without(original, reset.flat()) };
    if (attempt > 1) headers[RETRY_COUNT_HEADER] = `${attempt - 1}`;
    if (deferrals > 0) headers[DEFERRALS] = `${deferrals}`;
    if (needsBasePriority(next)) headers[BASE_PRIORITY] = `${next.basePriority}`;
    const kind = deferrals > was.deferrals ? 'deferral' : undefined;
    return { id, name, body, headers, priority, enqueuedAt, dueAt, kind, unique: undefined, counters: undefined };
  },
};
