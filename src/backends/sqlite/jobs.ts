// Every statement on the jobs themselves. Those that write run inside a transaction.
import { type Body, type Counts, NO_HEADERS, type Outgoing, type Packet } from '../../contract/index.ts';
import type { Connection } from './connection.ts';
import { DEAD, HELD, READY, RUNNING } from './schema.ts';

/** A longer body goes to `holdfast_bodies`. */
const INLINE_LENGTH = 1000;

/** One read loads about this much at most, however many jobs were asked for. */
const READ_BYTES = 16 * 1024 * 1024;

/** So that a million jobs falling due together do not block the event loop. */
const PROMOTE_AT_ONCE = 5000;

/** A packet with its place in the file. */
export interface Stored extends Packet {
  readonly seq: number;
  readonly large: boolean;
  readonly keyed: boolean;
  readonly unfinishedRuns: number | null;
}

const COLUMNS = 'seq, id, name, body, headers, priority, enqueued_at, due_at, unfinished_runs, unique_key IS NOT NULL';
type Row = [number, string, string, Body | null, string | null, number, number, number, number | null, number];

function select(sql: Connection, query: string, ...values: unknown[]): Stored[] {
  const found: Stored[] = [];
  let bytes = 0;
  for (const [seq, id, name, inline, text, priority, enqueuedAt, dueAt, unfinishedRuns, keyed] of sql.rows<Row>(
    query,
    ...values,
  )) {
    const body = inline ?? sql.row<[Body]>('SELECT body FROM holdfast_bodies WHERE seq = ?', seq)?.[0] ?? '';
    const headers = text === null ? NO_HEADERS : JSON.parse(text);
    found.push({
      id,
      name,
      body,
      headers,
      priority,
      enqueuedAt,
      dueAt,
      seq,
      large: inline === null,
      keyed: keyed === 1,
      unfinishedRuns,
    });
    bytes += body.length;
    if (bytes > READ_BYTES) break;
  }
  return found;
}

const INSERT = `
  INSERT INTO holdfast_jobs (queue, state, rank, due_at, priority, enqueued_at, unique_key, id, name, headers, body)
  VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`;

/** Ready jobs are served in order of `due_at`, so a clock that is set back must not let new ones overtake. */
let latestReady = 0;

function insert(sql: Connection, queue: string, packet: Outgoing, key: string | null, now: number): void {
  const { id, name, body, priority, enqueuedAt } = packet;
  const state = packet.kind === 'dead' ? DEAD : packet.dueAt > now ? HELD : READY;
  if (state === READY) latestReady = Math.max(latestReady, packet.dueAt);
  const dueAt = state === READY ? latestReady : packet.dueAt;
  const rank = state === READY ? -priority : 0;
  const headers = packet.headers === NO_HEADERS ? null : JSON.stringify(packet.headers);
  const inline = body.length <= INLINE_LENGTH ? body : null;
  const { lastInsertRowid } = sql
    .statement(INSERT)
    .run(queue, state, rank, dueAt, priority, enqueuedAt, key, id, name, headers, inline);
  if (inline === null) sql.run('INSERT INTO holdfast_bodies VALUES (?, ?)', lastInsertRowid, body);
}

/** Returns the id under which each packet is stored. */
export function add(sql: Connection, queue: string, packets: readonly Outgoing[]): string[] {
  const now = Date.now();
  return packets.map((packet) => {
    const { unique } = packet;
    const older = unique && findByKey(sql, queue, unique.key);
    if (older) {
      const [seq, id, state] = older;
      if (!unique.replace) return id;
      if (state === RUNNING) sql.run('UPDATE holdfast_jobs SET unique_key = NULL WHERE seq = ?', seq);
      else remove(sql, seq);
    }
    insert(sql, queue, packet, unique?.key ?? null, now);
    return packet.id;
  });
}

function findByKey(sql: Connection, queue: string, key: string): [seq: number, id: string, state: number] | undefined {
  return sql.row('SELECT seq, id, state FROM holdfast_jobs WHERE queue = ? AND unique_key = ?', queue, key);
}

function remove(sql: Connection, seq: number): void {
  sql.run('DELETE FROM holdfast_jobs WHERE seq = ?', seq);
  sql.run('DELETE FROM holdfast_bodies WHERE seq = ?', seq);
}

const PROMOTE = `
  UPDATE holdfast_jobs SET state = ${READY}, rank = -priority WHERE seq IN (
    SELECT seq FROM holdfast_jobs WHERE queue = ? AND state = ${HELD} AND rank = 0 AND due_at < ?
    ORDER BY due_at LIMIT ${PROMOTE_AT_ONCE})`;

/** Strictly before `now`: times are cut to whole milliseconds, and a held job is never early. */
export function promote(sql: Connection, queue: string, now: number): void {
  sql.run(PROMOTE, queue, now);
}

const FIRST_READY = `FROM holdfast_jobs WHERE queue = ? AND state = ${READY} ORDER BY rank, due_at, seq LIMIT ?`;
const SELECT_READY = `SELECT ${COLUMNS} ${FIRST_READY}`;
const TAKE_READY = `UPDATE holdfast_jobs SET state = ${RUNNING}, rank = ? WHERE seq IN (SELECT seq ${FIRST_READY})`;

export function claim(sql: Connection, queue: string, worker: number, count: number): Stored[] {
  const jobs = select(sql, SELECT_READY, queue, count);
  if (jobs.length > 0) sql.run(TAKE_READY, worker, queue, jobs.length);
  return jobs;
}

// The statements below trust that the jobs are still the caller's. A worker checks that once for each transaction.
const AMONG = 'seq IN (SELECT value FROM json_each(?))';
const FINISH = `DELETE FROM holdfast_jobs WHERE ${AMONG}`;
const FINISH_BODIES = `DELETE FROM holdfast_bodies WHERE ${AMONG}`;
const HAND_BACK = `UPDATE holdfast_jobs SET state = ${READY}, rank = -priority, unfinished_runs = NULL WHERE ${AMONG}`;

const seqsOf = (jobs: readonly Stored[]): string => JSON.stringify(jobs.map(({ seq }) => seq));

export function finish(sql: Connection, jobs: readonly Stored[]): void {
  sql.run(FINISH, seqsOf(jobs));
  const large = jobs.filter((job) => job.large);
  if (large.length > 0) sql.run(FINISH_BODIES, seqsOf(large));
}

export function handBack(sql: Connection, jobs: readonly Stored[]): void {
  sql.run(HAND_BACK, seqsOf(jobs));
}

/** The successor takes over the job's unique key, unless it is a dead letter. */
export function replace(sql: Connection, queue: string, job: Stored, successor: Outgoing): void {
  const inherits = job.keyed && successor.kind !== 'dead';
  const key = inherits
    ? sql.row<[string | null]>('SELECT unique_key FROM holdfast_jobs WHERE seq = ?', job.seq)?.[0]
    : null;
  if (job.large) remove(sql, job.seq);
  else sql.run('DELETE FROM holdfast_jobs WHERE seq = ?', job.seq);
  insert(sql, queue, successor, key ?? null, Date.now());
}

export function beginRun(sql: Connection, job: Stored): void {
  sql.run('UPDATE holdfast_jobs SET unfinished_runs = unfinished_runs + 1 WHERE seq = ?', job.seq);
}

/** Returns a worker's jobs to their queues. Those of a worker that died become suspects. */
export function takeBack(sql: Connection, worker: number, died: boolean): void {
  const runs = died ? 'coalesce(unfinished_runs, 0)' : 'unfinished_runs';
  sql.run(
    `UPDATE holdfast_jobs SET state = ${READY}, rank = -priority, unfinished_runs = ${runs}
     WHERE queue IN (SELECT name FROM holdfast_queues) AND state = ${RUNNING} AND rank = ?`,
    worker,
  );
}

export function count(sql: Connection, queue: string): Counts {
  const of = (where: string): string => `(SELECT count(*) FROM holdfast_jobs WHERE queue = :queue AND ${where})`;
  const held = `state = ${HELD} AND rank = 0 AND due_at`;
  const query = `SELECT ${of(`state = ${READY}`)} + ${of(`${held} < :now`)}, ${of(`state = ${RUNNING}`)},
    ${of(`${held} >= :now`)}, ${of(`state = ${DEAD}`)}`;
  const row = sql.row<[number, number, number, number]>(query, { queue, now: Date.now() });
  const [ready = 0, running = 0, waiting = 0, dead = 0] = row ?? [];
  return { ready, running, held: waiting, dead };
}

export function countDead(sql: Connection, queue: string): number {
  return sql.row<[number]>(`SELECT count(*) FROM holdfast_jobs WHERE queue = ? AND state = ${DEAD}`, queue)?.[0] ?? 0;
}

/** A page of held or dead jobs, in order of time, from just after a position. */
export function page(
  sql: Connection,
  queue: string,
  state: number,
  after: Pick<Stored, 'dueAt' | 'seq'>,
  limit: number,
): Stored[] {
  const from = `SELECT ${COLUMNS} FROM holdfast_jobs WHERE queue = ? AND state = ? AND rank = 0`;
  // Two lookups: SQLite would answer a comparison of (due_at, seq) by scanning all the jobs of one millisecond.
  const same = select(
    sql,
    `${from} AND due_at = ? AND seq > ? ORDER BY seq LIMIT ?`,
    queue,
    state,
    after.dueAt,
    after.seq,
    limit,
  );
  return same.length > 0
    ? same
    : select(sql, `${from} AND due_at > ? ORDER BY due_at, seq LIMIT ?`, queue, state, after.dueAt, limit);
}

/** A `seq` can be used again, so the id is compared too. */
export function isStillDead(sql: Connection, { seq, id }: Stored): boolean {
  return sql.row(`SELECT 1 FROM holdfast_jobs WHERE seq = ? AND id = ? AND state = ${DEAD}`, seq, id) !== undefined;
}

function findWaiting(sql: Connection, queue: string, id: string): number | undefined {
  // Built on first use, because keeping it costs every enqueue, and few applications look jobs up by id.
  sql.run('CREATE INDEX IF NOT EXISTS holdfast_jobs_id ON holdfast_jobs (id)');
  return sql.row<[number]>(
    `SELECT seq FROM holdfast_jobs WHERE id = ? AND +queue = ? AND state <= ${HELD}`,
    id,
    queue,
  )?.[0];
}

export function cancel(sql: Connection, queue: string, id: string): boolean {
  const seq = findWaiting(sql, queue, id);
  if (seq !== undefined) remove(sql, seq);
  return seq !== undefined;
}

export function release(sql: Connection, queue: string, id: string): boolean {
  const update = `UPDATE holdfast_jobs SET state = ${READY}, rank = -priority, due_at = :now
    WHERE seq = :seq AND state = ${HELD} AND due_at >= :now`;
  return sql.run(update, { seq: findWaiting(sql, queue, id) ?? null, now: Date.now() }).changes > 0;
}
