import { HoldfastError } from '../../util/errors.ts';
import type { JobState } from '../features.ts';
import type { Connection } from './connection.ts';
import { MIGRATIONS } from './migrations.ts';
import { findLiveWorkers } from './worker-lock.ts';

/** How the tables spell each state. A running job is known by its claim, and shows as ready. */
export const STATE_CODES: Readonly<Record<JobState, number>> = {
  ready: 0,
  running: 0,
  held: 1,
  dead: 2,
  done: 3,
  dropped: 4,
  cancelled: 5,
};
export const { ready: READY, held: HELD, dead: DEAD } = STATE_CODES;

/** The version is kept in a table, because `user_version` belongs to an application that shares the file. */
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
  const takeSteps = sql.db.transaction(() => {
    // It is read again under the write lock, since another process may have been first.
    const version = readVersion(sql, shared);
    if (version === FORMAT_VERSION) return;
    if (version > 0) checkNoWorkerRuns(sql);
    for (const step of MIGRATIONS.slice(version)) sql.db.exec(step);
    sql.run('UPDATE holdfast_format SET version = ?', FORMAT_VERSION);
  });
  takeSteps.immediate();
}

/** An older worker could not settle its jobs in the new tables, and they would run twice. */
function checkNoWorkerRuns(sql: Connection): void {
  if (findLiveWorkers(sql).alive.length === 0) return;
  const problem = 'is in use by a worker of an older holdfast, so it cannot be brought to the new format';
  throw new HoldfastError(
    'storage',
    `${sql.db.name} ${problem}. Stop that worker first. The file has not been changed`,
  );
}
