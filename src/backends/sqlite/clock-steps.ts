// The file stores times as dates, so a system clock that is set back would leave jobs waiting for it to catch up.
// The file therefore remembers the latest time that it has seen, and whoever finds that in the future moves the jobs.
import type { Connection } from './connection.ts';
import { readCursor, writeCursor } from './queues.ts';
import { HELD, READY } from './schema.ts';

/** Among a job's stored headers: when it began to be held for a span of time. No handler sees it. */
export const HELD_AT = 'x-holdfast-held-at';

/** The latest time is stored no more often than this, so a smaller step of the clock can go unnoticed. */
export const CLOCK_PRECISION_MS = 1000;

/** It is kept as a cursor of the queue with no name. */
function latestTime(sql: Connection): number {
  return Number(readCursor(sql, '', 'clock') ?? 0);
}

export function isClockSetBack(sql: Connection): boolean {
  return latestTime(sql) > Date.now();
}

const HELD_AT_PATH = `'$."${HELD_AT}"'`;
const HELD_SINCE = `(headers ->> ${HELD_AT_PATH})`;

// How long such a job has waited is unknown, so its span starts again. That way it is never early.
const MOVE_BACK = [
  `UPDATE holdfast_jobs SET due_at = due_at - ${HELD_SINCE} + :now, headers = json_set(headers, ${HELD_AT_PATH}, CAST(:now AS INTEGER))
   WHERE ${HELD_SINCE} > :now AND seq IN (SELECT seq FROM holdfast_line WHERE state = ${HELD})`,
  `UPDATE holdfast_jobs SET due_at = :now WHERE due_at > :now
   AND seq IN (SELECT seq FROM holdfast_line WHERE state = ${READY} UNION ALL SELECT seq FROM holdfast_claims)`,
  `UPDATE holdfast_line AS l SET due_at = j.due_at FROM holdfast_jobs j
   WHERE l.due_at > :now AND j.seq = l.seq AND j.due_at <> l.due_at`,
];

/** Runs first in every transaction that may add jobs. Tells whether the clock had been set back. */
export function followClock(sql: Connection): boolean {
  const now = Date.now();
  const latest = latestTime(sql);
  if (latest > now) for (const statement of MOVE_BACK) sql.run(statement, { now });
  if (latest > now || now - latest >= CLOCK_PRECISION_MS) writeCursor(sql, '', 'clock', `${now}`);
  return latest > now;
}
