import { performance } from 'node:perf_hooks';
import type { Database, Transaction } from 'better-sqlite3';
import { HoldfastError } from '../../util/errors.ts';
import type { NewRow } from '../store/job-store.ts';
import { storedIds } from '../store/rules.ts';
import { followClock } from './clock-steps.ts';
import { Connection } from './connection.ts';
import { errorFor, FileCheck } from './file-check.ts';
import { insert } from './queries/insert.ts';
import { migrate } from './schema.ts';
import { SqliteStore } from './store.ts';

/** Of the calls that follow each other this closely in an open transaction, only the first checks the files. */
const SERIES_GAP_MS = 0.01;

/** The store in an application's own file. Only `insertInTransaction` uses the application's connection. */
export class SharedSqliteStore extends SqliteStore {
  readonly #application: Connection;
  readonly #path: string;
  readonly #transaction: Transaction<(queue: string, rows: readonly NewRow[]) => string[]>;
  #check: FileCheck | undefined;
  #lastInsertAt = -Infinity;

  constructor(db: Database) {
    const application = new Connection(db);
    // Not `db.name`, which is relative to the working directory of the time when the file was opened.
    const [, , path] = application.row('PRAGMA database_list') as [number, string, string];
    super(path, true);
    this.#application = application;
    this.#path = path;
    this.#transaction = db.transaction((queue, rows) => this.#store(queue, rows));
    // In WAL mode better-sqlite3 stops syncing each commit, and SQLite lets nobody change that inside a transaction.
    db.pragma('synchronous = FULL');
    db.pragma('fullfsync = ON');
  }

  override insert(queue: string, rows: readonly NewRow[], signal?: AbortSignal): Promise<string[] | undefined> {
    if (!this.#application.db.inTransaction) return super.insert(queue, rows, signal);
    const problem = 'this call would store the job even if your open transaction rolled back. Use enqueueInTransaction';
    return Promise.reject(new HoldfastError('invalid-option', `Cannot enqueue on ${queue}: ${problem}`));
  }

  readonly insertInTransaction = (queue: string, rows: readonly NewRow[]): string[] => {
    const isInSeries = this.#application.db.inTransaction && performance.now() - this.#lastInsertAt < SERIES_GAP_MS;
    const state = isInSeries ? 'intact' : (this.#check?.state ?? 'intact');
    if (state !== 'intact') throw errorFor(state, this.#path);
    // Inside the application's transaction this is a savepoint.
    const ids = this.#transaction.immediate(queue, rows);
    this.#lastInsertAt = performance.now();
    return ids;
  };

  override close(): Promise<void> {
    this.#check?.close();
    this.#check = undefined;
    return super.close();
  }

  #store(queue: string, rows: readonly NewRow[]): string[] {
    const sql = this.#application;
    if (!this.#check && sql.row('PRAGMA journal_mode')?.[0] === 'wal') this.#check = new FileCheck(this.#path);
    // The tables are looked for every time, because the transaction that created them may have been rolled back.
    migrate(sql, true);
    followClock(sql);
    return storedIds(rows, insert(sql, queue, rows));
  }
}
