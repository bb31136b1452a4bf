// The statements that move jobs from held to ready to claimed, and on or back. They run inside a transaction.
// `OR FAIL` spares SQLite an undo journal for the statement: after any failure the transaction is rolled back whole.
import type { Connection } from './connection.ts';
import { HELD, READY } from './schema.ts';
import { SELECT_STORED, type Stored, select } from './stored.ts';

/** So that a million jobs falling due together do not block the event loop. */
const PROMOTE_AT_ONCE = 5000;

const IS_HELD = `queue = ? AND state = ${HELD} AND rank = 0`;
const LAST_TO_PROMOTE = `
  SELECT due_at, seq FROM holdfast_line WHERE ${IS_HELD} AND due_at < ?
  ORDER BY due_at, seq LIMIT 1 OFFSET ${PROMOTE_AT_ONCE}`;
const PROMOTE = `
  UPDATE OR FAIL holdfast_line SET state = ${READY}, rank = -priority WHERE ${IS_HELD} AND (due_at, seq) < (?, ?)`;

/** Strictly before `now`: times are cut to whole milliseconds, and a held job is never early. */
export function promote(sql: Connection, queue: number, now: number): void {
  sql.run(PROMOTE, queue, ...(sql.row(LAST_TO_PROMOTE, queue, now) ?? [now, 0]));
}

const IS_READY = `l.queue = ? AND state = ${READY}`;
const SELECT_READY = `${SELECT_STORED} WHERE ${IS_READY} ORDER BY rank, l.due_at, seq LIMIT +?`;
const UP_TO = `FROM holdfast_line AS l WHERE ${IS_READY} AND (rank, due_at, seq) <= (?, ?, ?)`;
const CLAIM = `INSERT OR FAIL INTO holdfast_claims SELECT seq, queue, ? ${UP_TO}`;
const LEAVE_LINE = `DELETE ${UP_TO}`;

export function claim(sql: Connection, queue: number, worker: number, count: number): Stored[] {
  const jobs = select(sql, SELECT_READY, queue, count);
  const last = jobs.at(-1);
  if (last) {
    sql.run(CLAIM, worker, queue, -last.priority, last.dueAt, last.seq);
    sql.run(LEAVE_LINE, queue, -last.priority, last.dueAt, last.seq);
  }
  return jobs;
}

// The statements below trust that the jobs are still the caller's. A worker checks that once for each transaction.
const AMONG = 'seq IN (SELECT value FROM json_each(?))';
const FINISH = `DELETE FROM holdfast_jobs WHERE ${AMONG}`;
const UNCLAIM = `DELETE FROM holdfast_claims WHERE ${AMONG}`;
const REJOIN_LINE = `
  INSERT OR FAIL INTO holdfast_line SELECT queue, ${READY}, -priority, due_at, seq, priority
  FROM holdfast_jobs WHERE ${AMONG}`;

export function finish(sql: Connection, seqs: readonly number[]): void {
  const list = JSON.stringify(seqs);
  sql.run(FINISH, list);
  sql.run(UNCLAIM, list);
}

const TALLY_CHANGES = {
  /** The worker lives, so none of them has killed it. */
  handedBack: 'unfinished_runs = NULL WHERE unfinished_runs IS NOT NULL',
  /** They become suspects. */
  orphaned: 'unfinished_runs = 0 WHERE unfinished_runs IS NULL',
};

/** Puts claimed jobs back at their old places in the line. */
export function putBack(sql: Connection, seqs: readonly number[], why?: keyof typeof TALLY_CHANGES): void {
  const list = JSON.stringify(seqs);
  if (why) sql.run(`UPDATE OR FAIL holdfast_jobs SET ${TALLY_CHANGES[why]} AND ${AMONG}`, list);
  sql.run(REJOIN_LINE, list);
  sql.run(UNCLAIM, list);
}

export function claimedBy(sql: Connection, worker: number): number[] {
  return sql.rows<[number]>('SELECT seq FROM holdfast_claims WHERE worker = ?', worker).flat();
}

export function tallyRuns(sql: Connection, seq: number, change: 1 | -1): void {
  sql.run('UPDATE holdfast_jobs SET unfinished_runs = unfinished_runs + ? WHERE seq = ?', change, seq);
}

const LEAVE_PLACE = `
  DELETE FROM holdfast_line WHERE (queue, state, rank, due_at, seq) =
    (SELECT queue, :state, iif(:state = ${READY}, -priority, 0), due_at, seq FROM holdfast_jobs WHERE seq = :seq)`;

/** Takes a job out of the line if it is in this state, and tells whether it was. */
export function leave(sql: Connection, seq: number, state: number): boolean {
  return sql.run(LEAVE_PLACE, { seq, state }).changes > 0;
}

/** Removes a job if it is in one of these states, and tells whether it was. */
export function remove(sql: Connection, seq: number, states: readonly number[]): boolean {
  if (!states.some((state) => leave(sql, seq, state))) return false;
  sql.run('DELETE FROM holdfast_jobs WHERE seq = ?', seq);
  return true;
}
