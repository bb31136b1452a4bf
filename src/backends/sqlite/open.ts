import { existsSync, mkdirSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import Sqlite from 'better-sqlite3';
import { Connection } from './connection.ts';
import { migrate, readVersion } from './schema.ts';

/** Checking every page takes about 3 ms a megabyte. In a larger file, damage is found when it is reached. */
const CHECK_UP_TO_BYTES = 64 * 1024 * 1024;

/** Opens a file that holdfast has written before, or gives nothing. */
export function openExisting(path: string, shared: boolean): Connection | undefined {
  if (!existsSync(path)) return undefined;
  return open(path, (sql) => {
    if (readVersion(sql, shared) === 0) return false;
    migrate(sql, shared);
    return true;
  });
}

/** Writes nothing until the file is known to be sound, and holdfast's to write to. */
export function openForWriting(path: string, shared: boolean): Connection {
  mkdirSync(dirname(path), { recursive: true });
  return open(path, (sql) => {
    readVersion(sql, shared);
    const { db } = sql;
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
    migrate(sql, shared);
    return true;
  }) as Connection;
}

function open(path: string, prepare: (sql: Connection) => boolean): Connection | undefined {
  // No busy timeout: SQLite would sleep through it and block the event loop. Callers try again on a timer.
  const sql = new Connection(new Sqlite(path, { timeout: 0 }));
  let usable = false;
  try {
    usable = prepare(sql);
    return usable ? sql : undefined;
  } finally {
    if (!usable) sql.db.close();
  }
}
