// The file stores times as dates, so a system clock that is set back would leave jobs waiting for it to catch up.
// The file therefore remembers the latest time that it has seen, and whoever finds that in the future moves the jobs.
import type { Connection } from './connection.ts';
import { HELD, READY } from './schema.ts';

/** The latest time is stored no more often than this, so a smaller step of the clock can go unnoticed. */
const CLOCK_PRECISION_MS = 1000;

function latestTime(sql: Connection): number {
  return sql.row<[number]>('SELECT latest FROM holdfast_clock')?.[0] ?? 0;
}

export function isClockSetBack(sql: Connection): boolean {
  return latestTime(sql) > Date.now();
}

// How long a held job has waited is unknown, so its span starts again. That way it is never early.
const IS_AHEAD = `(i.state = ${HELD} AND held_at > :now OR i.state = ${READY} AND time > :now)`;
const NEW_TIME = `iif(i.state = ${HELD}, time - held_at + :now, :now)`;
const MOVE_BACK = [
  `INSERT OR REPLACE INTO holdfast_states
   SELECT seq, i.queue, i.state, ${NEW_TIME}, i.priority, NULL, NULL, iif(s.seq IS NULL, j.details, s.details), NULL
   FROM holdfast_index i CROSS JOIN holdfast_jobs j USING (seq) LEFT JOIN holdfast_states s USING (seq) WHERE ${IS_AHEAD}`,
  `UPDATE holdfast_index AS i SET time = ${NEW_TIME}, held_at = iif(i.state = ${HELD}, :now, NULL) WHERE ${IS_AHEAD}`,
];

/** Runs first in every transaction that may add jobs. Tells whether the clock had been set back. */
export function followClock(sql: Connection): boolean {
  const now = Date.now();
  const latest = latestTime(sql);
  if (latest > now) for (const statement of MOVE_BACK) sql.run(statement, { now });
  if (latest > now || now - latest >= CLOCK_PRECISION_MS) sql.run('UPDATE holdfast_clock SET latest = ?', now);
  return latest > now;
}

let latestReady = 0;

/** Ready jobs are served in order of this time. It keeps their order through a step that `followClock` cannot see. */
export function readySince(dueAt: number, now: number): number {
  if (latestReady > now + CLOCK_PRECISION_MS) latestReady = now;
  latestReady = Math.max(latestReady, Math.min(dueAt, now));
  return latestReady;
}
