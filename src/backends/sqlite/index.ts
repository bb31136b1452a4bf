import { resolve } from 'node:path';
import type { Database } from 'better-sqlite3';
import type { Backend } from '../../contract/index.ts';
import { HoldfastError } from '../../support/errors.ts';
import { either, having, readValue, text } from '../../support/options.ts';
import { SqliteBackend } from './backend.ts';
import { SharedSqliteBackend } from './shared-backend.ts';

const fileRule = either({ ...text, accepts: 'a path' }, having<Database>('prepare', 'an open better-sqlite3 database'));

/**
 * Jobs in a SQLite file, which any number of processes on one machine can share. It is created on first use.
 *
 * Given your own open database, holdfast keeps its tables beside yours, and `enqueueInTransaction` can join your
 * transactions. That sets your connection to `synchronous = FULL` and the file to WAL mode. Closing it is up to you.
 */
export function sqlite(file: string | Database): Backend {
  const given = readValue('sqlite: the file', file, fileRule);
  if (typeof given === 'string' ? given === ':memory:' : given.memory) {
    throw new HoldfastError(
      'invalid-option',
      "sqlite needs a file on disk. For tests, use memory() from 'holdfast/memory'",
    );
  }
  if (typeof given !== 'string') return new SharedSqliteBackend(given);
  if (given.includes('://'))
    throw new HoldfastError('invalid-option', 'sqlite needs the path of a file, but got a URL');
  return new SqliteBackend(resolve(given), false);
}
