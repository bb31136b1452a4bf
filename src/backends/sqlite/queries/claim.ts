// The statements of a worker's round: ending claims, and making new ones.
import type { Body } from '../../../util/body.ts';
import type { Claimed, ClaimRequest, JobRow, RowChange, SettleAndClaimResult } from '../../store/job-store.ts';
import { mayClaim } from '../../store/rules.ts';
import type { Connection } from '../connection.ts';
import { HELD, READY } from '../schema.ts';
import { applyChanges } from './change.ts';
import { MAX_READ_BYTES, readBody, SHORT_BODY } from './find.ts';
import { SEQ_IN_LIST } from './multi-row.ts';
import { status } from './queues.ts';

type WorkerStatus = Pick<SettleAndClaimResult, 'registered' | 'cancelled'>;

const WORKER_STATUS = `
  SELECT (SELECT json_group_array(seq) FROM holdfast_claims WHERE worker = w.id AND cancelled)
  FROM holdfast_workers w WHERE id = ?`;

/** A worker's claims are only ever removed together with its row, so while that exists they are all its own. */
export function workerStatus(sql: Connection, worker: number): WorkerStatus {
  const cancelled = sql.row<[string]>(WORKER_STATUS, worker)?.[0];
  return { registered: cancelled !== undefined, cancelled: JSON.parse(cancelled ?? '[]') };
}

export function settle(sql: Connection, worker: number, changes: readonly RowChange[]): WorkerStatus {
  const current = workerStatus(sql, worker);
  if (!current.registered) return current;
  const cancelled = new Set(current.cancelled);
  applyChanges(
    sql,
    changes.filter(({ seq }) => !cancelled.has(seq)),
  );
  const ended = changes.filter(({ state }) => state !== 'running').map(({ seq }) => seq);
  sql.run(`DELETE FROM holdfast_claims WHERE ${SEQ_IN_LIST}`, JSON.stringify(ended));
  return current;
}

/** This keeps a million jobs that fall due together from blocking the event loop. */
const PROMOTE_AT_ONCE = 5000;

const IS_HELD = `queue = ? AND state = ${HELD} AND rank = 0`;
const LAST_TO_PROMOTE = `
  SELECT time, seq FROM holdfast_index WHERE ${IS_HELD} AND time < ? ORDER BY time, seq LIMIT 1 OFFSET ${PROMOTE_AT_ONCE}`;
const PROMOTE = `
  UPDATE OR FAIL holdfast_index SET state = ${READY}, rank = -priority, held_at = NULL WHERE ${IS_HELD} AND (time, seq) < (?, ?)`;

const IS_READY = `i.queue = ? AND i.state = ${READY}`;
const SELECT_READY = `
  SELECT seq, id, name, ${SHORT_BODY}, needs_envelope, i.priority, enqueued_at, time, iif(s.seq IS NULL, j.details, s.details)
  FROM holdfast_index i CROSS JOIN holdfast_jobs j USING (seq) LEFT JOIN holdfast_states s USING (seq)
  WHERE ${IS_READY} ORDER BY rank, time, seq LIMIT +?`;
const UP_TO = `FROM holdfast_index AS i WHERE ${IS_READY} AND (rank, time, seq) <= (?, ?, ?)`;
const CLAIM = `INSERT OR FAIL INTO holdfast_claims SELECT seq, queue, ?, ?, NULL ${UP_TO}`;
const UNINDEX_CLAIMED = `DELETE ${UP_TO}`;

type Columns = [number, string, string, Body | null, number, number, number, number, string | null];

export function claim(sql: Connection, worker: number, request: ClaimRequest): Claimed {
  const now = Date.now();
  const before = status(sql, request.queue, now);
  if (!mayClaim(before, request, worker)) return { rows: [], status: before };
  const queue = before.id;
  if (request.exclusive && !before.owner) sql.run('UPDATE holdfast_queues SET owner = ? WHERE id = ?', worker, queue);
  if (before.nextDueIn <= 0) sql.run(PROMOTE, queue, ...(sql.row(LAST_TO_PROMOTE, queue, now) ?? [now, 0]));

  const rows: JobRow[] = [];
  let bytesLeft = Math.min(request.maxBytes, MAX_READ_BYTES);
  for (const [seq, id, name, short, needsEnvelope, priority, enqueuedAt, dueAt, details] of sql.rows<Columns>(
    SELECT_READY,
    queue,
    request.count,
  )) {
    const body = short ?? readBody(sql, seq);
    rows.push({ seq, id, name, body, needsEnvelope: needsEnvelope === 1, priority, enqueuedAt, dueAt, details });
    bytesLeft -= body.length;
    if (bytesLeft <= 0) break;
  }
  const last = rows.at(-1);
  if (last) {
    sql.run(CLAIM, worker, now, queue, -last.priority, last.dueAt, last.seq);
    sql.run(UNINDEX_CLAIMED, queue, -last.priority, last.dueAt, last.seq);
  }
  return { rows, status: status(sql, request.queue, now) };
}
