import type { Database } from 'better-sqlite3';
import { HoldfastError } from '../../util/errors.ts';
import { either, objectWith, parseValue, text } from '../../util/options.ts';
import type { Backend } from '../backend.ts';
import { createStoreBackend } from '../store/backend.ts';
import { loadDriver } from './driver.ts';
import { inMemoryError, readPath } from './path.ts';
import { SharedSqliteStore } from './shared-store.ts';
import { SqliteStore } from './store.ts';

const fileRule = either(
  { ...text, accepts: 'a path' },
  objectWith<Database>('prepare', 'an open better-sqlite3 database'),
);

/**
 * Jobs in a SQLite file, which any number of processes on one machine can share. It is created on first use.
 *
 * Given your own open database, holdfast keeps its tables beside yours, and `enqueueInTransaction` can join your
 * transactions. That sets your connection to `synchronous = FULL` and the file to WAL mode. Closing it is up to you.
 */
export function sqlite(file: string | Database): Backend {
  const Sqlite = loadDriver();
  const given = parseValue('sqlite: the file', file, fileRule);
  if (typeof given === 'string') return createStoreBackend(new SqliteStore(readPath(given), false));
  if (given.memory) throw inMemoryError();
  if (given instanceof Sqlite) return createStoreBackend(new SharedSqliteStore(given));
  const problem = 'this connection is not from the copy of better-sqlite3 that holdfast loads';
  const danger = "Two copies of SQLite in one process undo each other's locks and lose data";
  throw new HoldfastError('invalid-option', `sqlite: ${problem}. ${danger}. Install only one (npm ls better-sqlite3)`);
}
