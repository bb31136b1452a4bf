import { type JobInfo, stringifyJson } from '../index.ts';
import { truncate } from '../util/text.ts';
import type { JobView } from './views.ts';

const MAX_SHOWN = 20_000;
const HIDDEN = '[hidden]';

/** Bytes are left out when anything is to be hidden, since there is no telling what they hold. */
function redact(value: unknown, hidden: ReadonlySet<string>): unknown {
  if (value instanceof Uint8Array)
    return hidden.size > 0 ? HIDDEN : Buffer.from(value.subarray(0, MAX_SHOWN)).toString();
  if (Array.isArray(value)) return value.map((item) => redact(item, hidden));
  if (typeof value !== 'object' || value === null || value instanceof Date) return value;
  const entries = Object.entries(value).map(([key, item]) => [
    key,
    hidden.has(key.toLowerCase()) ? HIDDEN : redact(item, hidden),
  ]);
  return Object.fromEntries(entries);
}

/** A job as text, with the hidden fields taken out here, so that they never reach the browser. */
export function toJobView(job: JobInfo, hidden: ReadonlySet<string>): JobView {
  const { id, name, attempt, deferrals, enqueuedAt, payload = job.body, headers } = job;
  const text = (value: unknown): string => {
    const shown = redact(value, hidden);
    return truncate(value instanceof Uint8Array ? String(shown) : stringifyJson(shown, 2), MAX_SHOWN);
  };
  return { id, name, attempt, deferrals, enqueuedAt: +enqueuedAt, payload: text(payload), headers: text(headers) };
}
