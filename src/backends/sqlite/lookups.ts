// The statements behind the admin's calls on jobs. Those that write run inside a transaction.
import type { Counts } from '../../contract/index.ts';
import type { Connection } from './connection.ts';
import { leave, putBack, remove } from './line.ts';
import { idOf } from './queues.ts';
import { DEAD, HELD, READY } from './schema.ts';
import { SELECT_STORED, type Stored, select } from './stored.ts';

const inLine = (where: string): string => `(SELECT count(*) FROM holdfast_line WHERE queue = :queue AND ${where})`;
const HELD_UNTIL = `state = ${HELD} AND rank = 0 AND due_at`;
const COUNT_DEAD = inLine(`state = ${DEAD}`);
const COUNT = `
  SELECT ${inLine(`state = ${READY}`)} + ${inLine(`${HELD_UNTIL} < :now`)},
    (SELECT count(*) FROM holdfast_claims WHERE queue = :queue), ${inLine(`${HELD_UNTIL} >= :now`)}, ${COUNT_DEAD}`;

export function count(sql: Connection, queue: string): Counts {
  const [ready = 0, running = 0, held = 0, dead = 0] =
    sql.row<number[]>(COUNT, { queue: idOf(sql, queue), now: Date.now() }) ?? [];
  return { ready, running, held, dead };
}

export function countDead(sql: Connection, queue: string): number {
  return sql.row<[number]>(`SELECT ${COUNT_DEAD}`, { queue: idOf(sql, queue) })?.[0] ?? 0;
}

const PAGE = `
  ${SELECT_STORED} WHERE l.queue = ? AND state = ? AND rank = 0 AND (l.due_at, l.seq) > (?, ?)
  ORDER BY l.due_at, seq LIMIT +?`;

/** A page of held or dead jobs, in order of time, from just after a position. */
export function page(
  sql: Connection,
  queue: string,
  state: number,
  after: Pick<Stored, 'dueAt' | 'seq'>,
  limit: number,
): Stored[] {
  return select(sql, PAGE, idOf(sql, queue), state, after.dueAt, after.seq, limit);
}

/** Tells whether the dead letter was still there. A `seq` can be used again, so the id is compared too. */
export function removeDead(sql: Connection, { seq, id }: Stored): boolean {
  return sql.row('SELECT 1 FROM holdfast_jobs WHERE seq = ? AND id = ?', seq, id) ? remove(sql, seq, [DEAD]) : false;
}

/** A dead letter and a job may have the same id. */
function find(sql: Connection, queue: string, id: string): [seq: number, dueAt: number][] {
  // Built on first use, because keeping it costs every enqueue, and few applications look jobs up by id.
  sql.run('CREATE INDEX IF NOT EXISTS holdfast_jobs_id ON holdfast_jobs (id)');
  return sql.rows('SELECT seq, due_at FROM holdfast_jobs WHERE id = ? AND +queue = ?', id, idOf(sql, queue));
}

export function cancel(sql: Connection, queue: string, id: string): boolean {
  return find(sql, queue, id).some(([seq]) => remove(sql, seq, [READY, HELD]));
}

export function release(sql: Connection, queue: string, id: string): boolean {
  const now = Date.now();
  const [seq] = find(sql, queue, id).find(([seq, dueAt]) => dueAt >= now && leave(sql, seq, HELD)) ?? [];
  if (seq === undefined) return false;
  sql.run('UPDATE holdfast_jobs SET due_at = ? WHERE seq = ?', now, seq);
  putBack(sql, [seq]);
  return true;
}
