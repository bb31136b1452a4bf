// The statements on a queue as a whole.
import type { Counts } from '../../features.ts';
import type { QueueStatus } from '../../store/job-store.ts';
import type { Connection } from '../connection.ts';
import { DEAD, HELD, READY } from '../schema.ts';

/** The number that stands for a queue in the other tables, or 0 if it has none. */
export function idOf(sql: Connection, queue: string): number {
  return sql.row<[number]>('SELECT id FROM holdfast_queues WHERE name = ?', queue)?.[0] ?? 0;
}

export function declare(sql: Connection, queue: string): number {
  return idOf(sql, queue) || Number(sql.run('INSERT INTO holdfast_queues (name) VALUES (?)', queue).lastInsertRowid);
}

export function list(sql: Connection): string[] {
  return sql.rows<[string]>('SELECT name FROM holdfast_queues ORDER BY name').flat();
}

const STATUS = `
  SELECT id, paused, owner,
    EXISTS (SELECT 1 FROM holdfast_index WHERE queue = q.id AND state = ${READY}),
    (SELECT min(time) FROM holdfast_index WHERE queue = q.id AND state = ${HELD} AND rank = 0)
  FROM holdfast_queues q WHERE q.name = ?`;

export function status(sql: Connection, queue: string, now: number): QueueStatus & { readonly id: number } {
  const [id = 0, paused, owner, hasReady, nextDue] =
    sql.row<[number, number, number | null, number, number | null]>(STATUS, queue) ?? [];
  // Times are cut to whole milliseconds, so a held job waits for the one after its own. That way it is never early.
  const nextDueIn = (nextDue ?? Infinity) + 1 - now;
  return { id, paused: paused === 1, owner: owner ?? undefined, hasReady: hasReady === 1 || nextDueIn <= 0, nextDueIn };
}

export function setPaused(sql: Connection, queue: string, paused: boolean): void {
  sql.run('UPDATE holdfast_queues SET paused = ? WHERE id = ?', Number(paused), declare(sql, queue));
}

const countWhere = (where: string): string => `(SELECT count(*) FROM holdfast_index WHERE queue = :queue AND ${where})`;
const HELD_UNTIL = `state = ${HELD} AND rank = 0 AND time`;
const COUNT_DEAD = countWhere(`state = ${DEAD}`);
const COUNTS = `
  SELECT ${countWhere(`state = ${READY}`)} + ${countWhere(`${HELD_UNTIL} <= :now`)},
    (SELECT count(*) FROM holdfast_claims WHERE queue = :queue AND cancelled IS NULL),
    ${countWhere(`${HELD_UNTIL} > :now`)}, ${COUNT_DEAD}`;

export function counts(sql: Connection, queue: string): Counts {
  const [ready = 0, running = 0, held = 0, dead = 0] =
    sql.row<number[]>(COUNTS, { queue: idOf(sql, queue), now: Date.now() }) ?? [];
  return { ready, running, held, dead };
}

export function countDead(sql: Connection, queue: string): number {
  return sql.row<[number]>(`SELECT ${COUNT_DEAD}`, { queue: idOf(sql, queue) })?.[0] ?? 0;
}

export function readSchedule(sql: Connection, queue: string, name: string): string | undefined {
  return sql.row<[string]>('SELECT state FROM holdfast_schedules WHERE queue = ? AND name = ?', queue, name)?.[0];
}

/** An undefined `state` deletes the schedule. */
export function writeSchedule(sql: Connection, queue: string, name: string, state: string | undefined): void {
  if (state === undefined) sql.run('DELETE FROM holdfast_schedules WHERE queue = ? AND name = ?', queue, name);
  else sql.run('INSERT OR REPLACE INTO holdfast_schedules VALUES (?, ?, ?)', queue, name, state);
}

export function schedules(sql: Connection, queue: string): Map<string, string> {
  return new Map(sql.rows<[string, string]>('SELECT name, state FROM holdfast_schedules WHERE queue = ?', queue));
}
