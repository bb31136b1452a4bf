// The statements that look jobs up and list them.
import type { Body } from '../../../util/body.ts';
import type { JobState } from '../../features.ts';
import type { FoundRow, ListQuery } from '../../store/job-store.ts';
import type { Connection } from '../connection.ts';
import { HELD, READY, STATE_CODES } from '../schema.ts';
import { idOf } from './queues.ts';

/** One read loads about this much at most, however many jobs were asked for. */
export const MAX_READ_BYTES: number = 16 * 1024 * 1024;

/** Long bodies are left out of a query, and read one by one until there is enough. */
export const SHORT_BODY = 'iif(octet_length(body) < 4000, body, NULL)';

export function readBody(sql: Connection, seq: number): Body {
  return sql.row<[Body]>('SELECT body FROM holdfast_jobs WHERE seq = ?', seq)?.[0] ?? '';
}

const SELECT_ROWS = `
  SELECT j.seq, j.id, j.name, ${SHORT_BODY}, needs_envelope, coalesce(s.priority, j.priority), enqueued_at,
    coalesce(s.due_at, j.due_at), iif(s.seq IS NULL, j.details, s.details), q.name, s.state, ended_at, keep, result,
    since, description
  FROM json_each(?) wanted CROSS JOIN holdfast_jobs j ON j.seq = wanted.value CROSS JOIN holdfast_queues q ON q.id = j.queue
  LEFT JOIN holdfast_states s ON s.seq = j.seq
  LEFT JOIN holdfast_claims c ON c.seq = j.seq AND cancelled IS NULL
  LEFT JOIN holdfast_workers w ON w.id = c.worker`;

type Maybe<T> = T | null;
type Columns = [
  number,
  string,
  string,
  Maybe<Body>,
  number,
  number,
  number,
  number,
  Maybe<string>,
  string,
  Maybe<number>,
  Maybe<number>,
  Maybe<number>,
  Maybe<Body>,
  Maybe<number>,
  Maybe<string>,
];

const STATES_BY_CODE = new Map(Object.entries(STATE_CODES).map(([state, code]) => [code, state as JobState]));

/** Gives the rows in the order of `seqs`. It stops early once it has read `maxBytes` of long bodies, or reads none with 0. */
export function readRows(sql: Connection, seqs: readonly number[], maxBytes: number): FoundRow[] {
  const now = Date.now();
  const rows: FoundRow[] = [];
  let bytes = 0;
  for (const columns of sql.rows<Columns>(SELECT_ROWS, JSON.stringify(seqs))) {
    const [seq, id, name, short, needsEnvelope, priority, enqueuedAt, dueAt, details, ...rest] = columns;
    const [queue, code, endedAt, keep, result, since, worker] = rest;
    const body = short ?? (maxBytes > 0 ? readBody(sql, seq) : '');
    const claim = since === null || worker === null ? undefined : { since, worker: JSON.parse(worker) };
    const waiting = dueAt > now ? 'held' : 'ready';
    const state = endedAt === null ? waiting : (STATES_BY_CODE.get(code as number) as JobState);
    rows.push({
      seq,
      id,
      name,
      body,
      needsEnvelope: needsEnvelope === 1,
      priority,
      enqueuedAt,
      dueAt,
      details,
      queue,
      state: claim ? 'running' : state,
      endedAt: endedAt ?? undefined,
      keep: keep ?? undefined,
      result: result ?? undefined,
      claim,
    });
    bytes += body.length;
    if (maxBytes > 0 && bytes >= maxBytes) break;
  }
  return rows;
}

// The index on ids starts with the queue, so that it also finds a queue's jobs. A look-up tries each queue.
const FIND = `
  SELECT seq FROM json_each(?) wanted CROSS JOIN holdfast_queues q
  CROSS JOIN holdfast_jobs j ON j.queue = q.id AND j.id = wanted.value ORDER BY seq DESC`;

export function find(sql: Connection, ids: readonly string[], withBodies: boolean): FoundRow[] {
  return readRows(sql, sql.rows<[number]>(FIND, JSON.stringify(ids)).flat(), withBodies ? Infinity : 0);
}

export function findInQueue(sql: Connection, queue: string, id: string): FoundRow[] {
  const seqs = sql.rows<[number]>(
    'SELECT seq FROM holdfast_jobs WHERE queue = ? AND id = ? ORDER BY seq DESC',
    idOf(sql, queue),
    id,
  );
  return readRows(sql, seqs.flat(), 0);
}

/** The different values of `keep` among the jobs of one state. 0 stands for the default. */
export function ranksOf(sql: Connection, queue: number, state: number): number[] {
  const next = (after: number): number | null | undefined =>
    sql.row<[number | null]>(
      'SELECT min(rank) FROM holdfast_index WHERE queue = ? AND state = ? AND rank > ?',
      queue,
      state,
      after,
    )?.[0];
  const ranks: number[] = [];
  for (let rank = next(-1); typeof rank === 'number'; rank = next(rank)) ranks.push(rank);
  return ranks;
}

/** A job's place in a list. Lists are in the order of these three numbers. */
type Position = [rank: number, time: number, seq: number];

const byPosition = (a: Position, b: Position): number => a[0] - b[0] || a[1] - b[1] || a[2] - b[2];

const LARGE_QUEUE = 20_000;
const IN_INDEX = 'FROM holdfast_index WHERE queue = :queue AND state';
const IS_LARGE = `SELECT 1 FROM holdfast_jobs WHERE queue = ? LIMIT 1 OFFSET ${LARGE_QUEUE}`;
// The jobs of a small queue are found through the index on ids and sorted. Those of a large one are met soon enough
// by reading the table backwards, which the plus sign makes SQLite do.
const ALL_OF_SMALL = 'SELECT seq FROM holdfast_jobs WHERE queue = ? AND +seq < ? ORDER BY +seq DESC LIMIT +?';
const ALL_OF_LARGE = 'SELECT seq FROM holdfast_jobs WHERE +queue = ? AND seq < ? ORDER BY seq DESC LIMIT +?';
const RUNNING = `
  SELECT 0, 0, seq FROM holdfast_claims WHERE queue = :queue AND cancelled IS NULL AND seq > :seq ORDER BY seq LIMIT +:limit`;
const READY_NOW = `
  SELECT rank, time, seq ${IN_INDEX} = ${READY} AND (rank, time, seq) > (:rank, :time, :seq) ORDER BY 1, 2, 3 LIMIT +:limit`;
const HELD_AND_DUE = `
  SELECT -priority, time, seq ${IN_INDEX} = ${HELD} AND rank = 0 AND time <= :now
  AND (-priority, time, seq) > (:rank, :time, :seq) ORDER BY 1, 2, 3 LIMIT +:limit`;
const OLDEST_FIRST = `
  SELECT 0, time, seq ${IN_INDEX} = :state AND rank = :rank AND (time, seq) > (:time, :seq) ORDER BY time, seq LIMIT +:limit`;
const NEWEST_FIRST = `
  SELECT 0, -time, -seq ${IN_INDEX} = :state AND rank = :rank AND (time, seq) < (:time, :seq)
  ORDER BY time DESC, seq DESC LIMIT +:limit`;

const FAR = Number.MAX_SAFE_INTEGER;

export function list(sql: Connection, query: ListQuery): FoundRow[] {
  const { state, after, limit } = query;
  const queue = idOf(sql, query.queue);
  const seqs = state
    ? positionsIn(sql, queue, state, query)
        .sort(byPosition)
        .map(([, , seq]) => Math.abs(seq))
    : sql
        .rows<[number]>(sql.row(IS_LARGE, queue) ? ALL_OF_LARGE : ALL_OF_SMALL, queue, after?.seq ?? FAR, limit)
        .flat();
  return readRows(sql, seqs.slice(0, limit), MAX_READ_BYTES);
}

/** A state may lie in several ranges of the index. This gives the next page of each. */
function positionsIn(
  sql: Connection,
  queue: number,
  state: JobState,
  { limit, oldestFirst, after }: ListQuery,
): Position[] {
  const now = Date.now();
  const values = { queue, limit, now, state: STATE_CODES[state], rank: 0, seq: after?.seq ?? 0 };
  if (state === 'running') return sql.rows(RUNNING, values);
  if (state === 'ready') {
    const from = { ...values, rank: after ? -after.priority : -FAR, time: after?.dueAt ?? 0 };
    return [...sql.rows<Position>(READY_NOW, from), ...sql.rows<Position>(HELD_AND_DUE, from)];
  }
  if (state === 'held')
    return sql.rows(
      OLDEST_FIRST,
      after && after.dueAt > now ? { ...values, time: after.dueAt } : { ...values, time: now, seq: FAR },
    );
  const time = after?.endedAt ?? (oldestFirst ? -FAR : FAR);
  return ranksOf(sql, queue, values.state).flatMap((rank) =>
    sql.rows<Position>(oldestFirst ? OLDEST_FIRST : NEWEST_FIRST, { ...values, rank, time }),
  );
}
