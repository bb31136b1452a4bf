import type { Message } from 'amqplib';
import { dueAtOf } from './properties.ts';

/** What the broker notes on a message each time that it leaves a queue. The time is in whole seconds. */
interface DeathRecord {
  readonly queue?: unknown;
  readonly time?: { readonly value?: unknown };
}

/**
 * How many milliseconds before its time a message has come out of its hold. An operator's policy can do that, by
 * giving the hold queues a shorter `message-ttl` or a `dead-letter-routing-key`.
 *
 * `dueAt` is by the publisher's clock, and any clock may be wrong or may have been set since. So this is the least of
 * what three things say: this machine's clock, the broker's clock, and the length of the hold.
 */
export function earlyBy({ properties }: Message): number {
  const dueAt = dueAtOf(properties);
  if (dueAt === 0 || dueAt <= Date.now()) return 0;
  const records: unknown = properties.headers?.['x-death'];
  let leftAt = 0;
  let longestTtl = 0;
  for (const record of Array.isArray(records) ? (records as (DeathRecord | null)[]) : []) {
    const ttl = /\.(?:hold(?:\.\d+)?|deferred)\.(\d+)$/.exec(String(record?.queue))?.[1];
    longestTtl = Math.max(longestTtl, Number(ttl ?? 0));
    leftAt = Math.max(leftAt, Number(record?.time?.value) * 1000 || 0);
  }
  // All the lower levels of a ladder together are shorter than the one above them.
  return Math.max(0, Math.min(dueAt - Date.now(), dueAt - leftAt, 2 * longestTtl));
}
