import { existsSync, mkdirSync } from 'node:fs';
import { dirname } from 'node:path';
import type { Database } from 'better-sqlite3';
import { Connection } from './connection.ts';
import { openDatabase, sqliteError } from './driver.ts';
import { FileCheck, type FileState } from './file-check.ts';
import { prepareForReading, prepareForWriting } from './prepare.ts';

const allOpen = new Set<OpenDatabase>();

/** Node closes what is still open when the process ends, and would do so without care for stale files. */
function closeStale(): void {
  for (const database of allOpen) if (database.state !== 'intact') database.close();
}

/** One connection to the database, for as long as the files under it stay the same. */
export class OpenDatabase {
  readonly sql: Connection;
  readonly writable: boolean;
  readonly #check: FileCheck | undefined;
  /**
   * The last connection to close copies its log into the database and deletes the log at the path. With stale files,
   * that would destroy what other processes have written. A read-only connection cannot do it, so this one goes last.
   */
  readonly #readOnly: Database | undefined;
  #closedAs: FileState | undefined;

  private constructor(sql: Connection, writable: boolean) {
    this.sql = sql;
    this.writable = writable;
    // Without a write-ahead log, a lock lasts one transaction, and SQLite itself notices a file that has moved.
    if (sql.row('PRAGMA journal_mode')?.[0] !== 'wal') return;
    this.#readOnly = openDatabase(sql.db.name, { timeout: 0, readonly: true });
    try {
      this.#readOnly.exec('BEGIN; PRAGMA schema_version');
      this.#check = new FileCheck(sql.db.name);
      this.#readOnly.exec('COMMIT');
    } catch (error) {
      sql.db.close();
      this.#readOnly.close();
      throw error;
    }
    if (allOpen.size === 0) process.on('exit', closeStale);
    allOpen.add(this);
  }

  /** Gives nothing if holdfast has not written to the file yet, and does not create it. */
  static forReading(path: string, shared: boolean): OpenDatabase | undefined {
    const sql = existsSync(path) ? connect(path, shared, prepareForReading) : undefined;
    return sql && new OpenDatabase(sql, false);
  }

  static forWriting(path: string, shared: boolean): OpenDatabase {
    mkdirSync(dirname(path), { recursive: true });
    return new OpenDatabase(connect(path, shared, prepareForWriting) as Connection, true);
  }

  /** Ask before every use: once the locks are lost, another process may cut the memory that SQLite has mapped. */
  get state(): FileState {
    return this.#closedAs ?? this.#check?.state ?? 'intact';
  }

  get locksLost(): boolean {
    return this.#check?.locksLost ?? false;
  }

  /**
   * Closes a connection whose files are not intact, and all others of that kind. SQLite takes its locks again only
   * when no connection of the process has the file open. Throws if it has to be tried again.
   */
  abandon(): void {
    if (!this.#saveLog()) throw sqliteError('the log could not be saved yet', 'SQLITE_BUSY');
    closeStale();
  }

  close(): void {
    if (this.#closedAs) return;
    const { state } = this;
    try {
      if (state === 'intact') this.#readOnly?.close();
      else this.#saveLog();
    } finally {
      this.#closedAs = state === 'replaced' ? state : 'stale';
      this.sql.db.close();
      this.#readOnly?.close();
      this.#check?.close();
      allOpen.delete(this);
      if (allOpen.size === 0) process.off('exit', closeStale);
    }
  }

  /** Jobs that are only in a deleted log, or in the log of a database that has moved, go into their database. */
  #saveLog(): boolean {
    if (this.#closedAs || !this.#check?.logNeedsSaving) return true;
    return this.sql.row('PRAGMA wal_checkpoint(TRUNCATE)')?.[0] === 0;
  }
}

function connect(
  path: string,
  shared: boolean,
  prepare: (sql: Connection, shared: boolean) => boolean,
): Connection | undefined {
  // No busy timeout: SQLite would sleep through it and block the event loop. Callers try again on a timer.
  const sql = new Connection(openDatabase(path, { timeout: 0 }));
  let usable = false;
  try {
    usable = prepare(sql, shared);
    return usable ? sql : undefined;
  } finally {
    if (!usable) sql.db.close();
  }
}
