import { existsSync, mkdirSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import Sqlite, { type Database, type Statement } from 'better-sqlite3';
import { HoldfastError, reasonOf } from '../../support/errors.ts';
import { migrate, readVersion } from './schema.ts';

/** Checking every page takes about 3 ms a megabyte. In a larger file, damage is found when it is reached. */
const CHECK_UP_TO_BYTES = 64 * 1024 * 1024;

/** A database, with each statement prepared on its first use. */
export class Connection {
  readonly db: Database;
  readonly #statements = new Map<string, Statement<unknown[], unknown>>();

  constructor(db: Database) {
    this.db = db;
  }

  run(sql: string, ...values: unknown[]): Sqlite.RunResult {
    return this.statement(sql).run(...values);
  }

  /** Rows are arrays, which cost half as much to build as objects. */
  rows<Row extends unknown[]>(sql: string, ...values: unknown[]): Row[] {
    return this.statement(sql).all(...values) as Row[];
  }

  row<Row extends unknown[]>(sql: string, ...values: unknown[]): Row | undefined {
    return this.statement(sql).get(...values) as Row | undefined;
  }

  statement(sql: string): Statement<unknown[], unknown> {
    let statement = this.#statements.get(sql);
    if (!statement) {
      statement = this.db.prepare(sql).safeIntegers(false);
      if (statement.reader) statement.raw();
      this.#statements.set(sql, statement);
    }
    return statement;
  }
}

/** Opens a file that holdfast has written before, or gives nothing. */
export function openExisting(path: string, shared: boolean): Connection | undefined {
  if (!existsSync(path)) return undefined;
  return open(path, (db) => {
    if (readVersion(db, shared) === 0) return false;
    migrate(db, shared);
    return true;
  });
}

/** Writes nothing until the file is known to be sound, and holdfast's to write to. */
export function openForWriting(path: string, shared: boolean): Connection {
  mkdirSync(dirname(path), { recursive: true });
  return open(path, (db) => {
    readVersion(db, shared);
    const { size } = statSync(path);
    const verdict = size <= CHECK_UP_TO_BYTES ? db.pragma('quick_check(1)', { simple: true }) : 'ok';
    if (verdict !== 'ok') throw new Sqlite.SqliteError(String(verdict).replaceAll('\n', ' '), 'SQLITE_CORRUPT');
    if (size === 0 && !shared) db.pragma('auto_vacuum = INCREMENTAL');
    db.pragma('journal_mode = WAL');
    db.pragma('journal_size_limit = 33554432');
    // Four times the default, so that a page which changes again and again is copied out of the log less often.
    db.pragma('wal_autocheckpoint = 4000');
    // For the lists that statements build, which would otherwise be files of their own.
    db.pragma('temp_store = MEMORY');
    // Every commit is still synced before anyone is told of it, by `LogSync`. macOS needs `fullfsync` for SQLite's own syncs.
    db.pragma('synchronous = NORMAL');
    db.pragma('fullfsync = ON');
    migrate(db, shared);
    return true;
  }) as Connection;
}

function open(path: string, prepare: (db: Database) => boolean): Connection | undefined {
  // No busy timeout: SQLite would sleep through it and block the event loop. Callers try again on a timer.
  const db = new Sqlite(path, { timeout: 0 });
  let usable = false;
  try {
    usable = prepare(db);
    return usable ? new Connection(db) : undefined;
  } finally {
    if (!usable) db.close();
  }
}

function codeOf(error: unknown): string {
  return String((error as { code?: unknown } | undefined)?.code);
}

export function isBusy(error: unknown): boolean {
  return /^SQLITE_(BUSY|PROTOCOL)/.test(codeOf(error));
}

export function isDamage(error: unknown): boolean {
  return /^SQLITE_(CORRUPT|NOTADB)/.test(codeOf(error));
}

/** Says what a failure of SQLite or of the file system means for this file. */
export function explain(path: string, cause: unknown): HoldfastError {
  if (cause instanceof HoldfastError) return cause;
  if (isBusy(cause)) return new HoldfastError('unavailable', `${path} is kept locked by another connection`, { cause });
  let problem = 'cannot be used';
  if (isDamage(cause)) problem = 'is damaged or not a SQLite file, and holdfast will not write to it';
  if (/^(SQLITE_FULL|ENOSPC)/.test(codeOf(cause))) problem = 'cannot be written to, because its disk is full';
  return new HoldfastError('storage', `${path} ${problem}: ${reasonOf(cause)}`, { cause });
}
