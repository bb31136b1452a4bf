// Every statement on the state of a queue as a whole.
import type { Connection } from './connection.ts';
import { HELD, READY } from './schema.ts';

/** The number that stands for a queue in the other tables, or 0 if it has none. */
export function idOf(sql: Connection, queue: string): number {
  return sql.row<[number]>('SELECT id FROM holdfast_queues WHERE name = ?', queue)?.[0] ?? 0;
}

export function register(sql: Connection, queue: string): number {
  return idOf(sql, queue) || Number(sql.run('INSERT INTO holdfast_queues (name) VALUES (?)', queue).lastInsertRowid);
}

export function list(sql: Connection): string[] {
  return sql.rows<[string]>('SELECT name FROM holdfast_queues ORDER BY name').flat();
}

export interface Look {
  readonly id: number;
  readonly paused: boolean;
  readonly owner: number | null;
  readonly hasReady: boolean;
  readonly nextDue: number;
}

const LOOK = `
  SELECT id, paused, owner,
    EXISTS (SELECT 1 FROM holdfast_line WHERE queue = q.id AND state = ${READY}),
    (SELECT min(due_at) FROM holdfast_line WHERE queue = q.id AND state = ${HELD} AND rank = 0)
  FROM holdfast_queues q WHERE q.name = ?`;

/** All that a consumer needs to know before it takes the write lock. */
export function look(sql: Connection, queue: string): Look {
  const [id = 0, paused, owner = null, hasReady, nextDue] =
    sql.row<[number, number, number | null, number, number | null]>(LOOK, queue) ?? [];
  return { id, paused: paused === 1, owner, hasReady: hasReady === 1, nextDue: nextDue ?? Infinity };
}

export function setPaused(sql: Connection, queue: string, paused: boolean): void {
  register(sql, queue);
  sql.run('UPDATE holdfast_queues SET paused = ? WHERE name = ?', Number(paused), queue);
}

export function setOwner(sql: Connection, queue: string, worker: number): void {
  sql.run('UPDATE holdfast_queues SET owner = ? WHERE name = ?', worker, queue);
}

export function disown(sql: Connection, worker: number): void {
  sql.run('UPDATE holdfast_queues SET owner = NULL WHERE owner = ?', worker);
}

export function readCursor(sql: Connection, queue: string, name: string): string | undefined {
  return sql.row<[string]>('SELECT state FROM holdfast_cursors WHERE queue = ? AND name = ?', queue, name)?.[0];
}

/** An undefined `state` deletes the cursor. */
export function writeCursor(sql: Connection, queue: string, name: string, state: string | undefined): void {
  if (state === undefined) sql.run('DELETE FROM holdfast_cursors WHERE queue = ? AND name = ?', queue, name);
  else sql.run('INSERT OR REPLACE INTO holdfast_cursors VALUES (?, ?, ?)', queue, name, state);
}

export function cursorNames(sql: Connection, queue: string): string[] {
  return sql.rows<[string]>('SELECT name FROM holdfast_cursors WHERE queue = ?', queue).flat();
}

export function listCursors(sql: Connection, queue: string): string[] {
  return sql.rows<[string]>('SELECT state FROM holdfast_cursors WHERE queue = ?', queue).flat();
}
