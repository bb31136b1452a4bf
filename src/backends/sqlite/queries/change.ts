// The statements that move jobs from one state to the next.
import type { FoundRow, RowChange } from '../../store/job-store.ts';
import { readySince } from '../clock-steps.ts';
import type { Connection } from '../connection.ts';
import { HELD, READY, STATE_CODES } from '../schema.ts';
import { multiRowInsert, SEQ_IN_LIST } from './multi-row.ts';
import { idOf } from './queues.ts';

const writeStates = multiRowInsert('INSERT OR REPLACE INTO holdfast_states', 9);

const INDEX_STATES = `
  INSERT OR FAIL INTO holdfast_index
  SELECT queue, state, iif(state = ${READY}, -priority, coalesce(keep, 0)), coalesce(ended_at, due_at), seq, priority,
    iif(state = ${HELD}, ?, NULL)
  FROM holdfast_states WHERE ${SEQ_IN_LIST}`;

/** Stores changes to jobs that are not in the index. It leaves their claims alone. */
export function applyChanges(sql: Connection, changes: readonly RowChange[]): void {
  const now = Date.now();
  const queueIds = new Map<string, number>();
  const values: unknown[] = [];
  const [indexed, deleted]: [number[], number[]] = [[], []];
  for (const change of changes) {
    const { seq, state, priority, details, endedAt = null, keep = null, result = null, freedKey } = change;
    if (!queueIds.has(change.queue)) queueIds.set(change.queue, idOf(sql, change.queue));
    const queue = queueIds.get(change.queue);
    if (freedKey !== undefined)
      sql.run('DELETE FROM holdfast_unique WHERE queue = ? AND key = ? AND seq = ?', queue, freedKey, seq);
    if (keep === 0) {
      deleted.push(seq);
      continue;
    }
    let { dueAt } = change;
    if (state === 'ready') dueAt = change.keepsPlace ? Math.min(dueAt, now) : readySince(dueAt, now);
    values.push(seq, queue, STATE_CODES[state], dueAt, priority, endedAt, keep, details, result);
    if (state !== 'running') indexed.push(seq);
  }
  writeStates(sql, values);
  if (indexed.length > 0) sql.run(INDEX_STATES, now, JSON.stringify(indexed));
  deleteJobs(sql, deleted);
}

/** Deletes jobs that are not in the index. */
export function deleteJobs(sql: Connection, seqs: readonly number[]): void {
  if (seqs.length === 0) return;
  const list = JSON.stringify(seqs);
  sql.run(`DELETE FROM holdfast_jobs WHERE ${SEQ_IN_LIST}`, list);
  sql.run(`DELETE FROM holdfast_states WHERE ${SEQ_IN_LIST}`, list);
}

const UNINDEX = `
  DELETE FROM holdfast_index WHERE (queue, state, rank, time, seq) = (
    SELECT j.queue, :state, iif(:state = ${READY}, -coalesce(s.priority, j.priority), coalesce(keep, 0)),
      coalesce(ended_at, s.due_at, j.due_at), seq
    FROM holdfast_jobs j LEFT JOIN holdfast_states s USING (seq) WHERE seq = :seq)`;

export function unindexWaiting(sql: Connection, seq: number): void {
  if (sql.run(UNINDEX, { seq, state: READY }).changes === 0) sql.run(UNINDEX, { seq, state: HELD });
}

/** Stores a change that comes from the admin, and not from the job's worker. */
export function applyUpdate(sql: Connection, { seq, state }: FoundRow, change: RowChange): void {
  if (state === 'running') sql.run('UPDATE holdfast_claims SET cancelled = 1 WHERE seq = ?', seq);
  else if (state === 'ready' || state === 'held') unindexWaiting(sql, seq);
  else sql.run(UNINDEX, { seq, state: STATE_CODES[state] });
  applyChanges(sql, [change]);
}
