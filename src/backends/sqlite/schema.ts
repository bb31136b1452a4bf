import { HoldfastError } from '../../util/errors.ts';
import type { Connection } from './connection.ts';

export const READY = 0;
export const HELD = 1;
export const DEAD = 2;

/**
 * Step n takes a file from format version n to n + 1. A step that has been released never changes: add another.
 * The version is kept in a table, because `user_version` belongs to an application that shares the file.
 */
const MIGRATIONS: readonly string[] = [
  `
  CREATE TABLE holdfast_format (version INTEGER NOT NULL);
  INSERT INTO holdfast_format VALUES (0);

  CREATE TABLE holdfast_queues (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    paused INTEGER NOT NULL DEFAULT 0,
    owner INTEGER                 -- the worker that has the queue to itself
  );

  -- SQLite rewrites a whole row to change one column, so a job's state is kept apart from the job.
  -- Each job has one small row, either in holdfast_line or in holdfast_claims.
  CREATE TABLE holdfast_jobs (
    seq INTEGER PRIMARY KEY,
    queue INTEGER NOT NULL,
    due_at INTEGER NOT NULL,      -- for a dead letter, when it died
    priority INTEGER NOT NULL,
    enqueued_at INTEGER NOT NULL,
    unfinished_runs INTEGER,      -- set once a worker has died with the job in hand
    unique_key TEXT,
    id TEXT NOT NULL,
    name TEXT NOT NULL,
    headers TEXT,                 -- a JSON object
    body BLOB NOT NULL            -- text or bytes
  );
  CREATE UNIQUE INDEX holdfast_jobs_unique ON holdfast_jobs (queue, unique_key) WHERE unique_key IS NOT NULL;

  CREATE TABLE holdfast_line (
    queue INTEGER NOT NULL,
    state INTEGER NOT NULL,       -- 0 ready, 1 held, 2 dead
    rank INTEGER NOT NULL,        -- minus the priority if ready, and otherwise 0
    due_at INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    PRIMARY KEY (queue, state, rank, due_at, seq)
  ) WITHOUT ROWID;
  CREATE TABLE holdfast_claims (seq INTEGER PRIMARY KEY, queue INTEGER NOT NULL, worker INTEGER NOT NULL);

  CREATE TABLE holdfast_workers (id INTEGER PRIMARY KEY);
  CREATE TABLE holdfast_cursors (
    queue TEXT NOT NULL,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (queue, name)
  ) WITHOUT ROWID;
  `,
];

const FORMAT_VERSION = MIGRATIONS.length;

/** Gives 0 for a file with no holdfast tables. Only reads, and refuses a file that must not be written to. */
export function readVersion(sql: Connection, shared: boolean): number {
  const { db } = sql;
  const tables = sql.rows<[string]>("SELECT name FROM sqlite_schema WHERE type = 'table'").flat();
  if (!tables.includes('holdfast_format')) {
    if (shared || tables.length === 0) return 0;
    const way = 'Choose another path, or pass your open connection, as sqlite(db), to share the file on purpose';
    throw new HoldfastError('storage', `${db.name} is a SQLite file of another application. ${way}`);
  }
  const version = sql.row('SELECT version FROM holdfast_format')?.[0];
  if (typeof version !== 'number')
    throw new HoldfastError('storage', `${db.name} is damaged: it has no format version`);
  if (version <= FORMAT_VERSION) return version;
  const versions = `has format version ${version}, and this holdfast reads up to ${FORMAT_VERSION}`;
  throw new HoldfastError('storage', `${db.name} ${versions}. Upgrade holdfast to open it`);
}

export function migrate(sql: Connection, shared: boolean): void {
  if (readVersion(sql, shared) === FORMAT_VERSION) return;
  sql.db
    .transaction(() => {
      // Read again under the write lock: another process may have been first.
      for (const step of MIGRATIONS.slice(readVersion(sql, shared))) sql.db.exec(step);
      sql.run('UPDATE holdfast_format SET version = ?', FORMAT_VERSION);
    })
    .immediate();
}
