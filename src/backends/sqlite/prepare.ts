// Makes a new connection ready for reading or for writing.
import { statSync } from 'node:fs';
import type { Connection } from './connection.ts';
import { sqliteError } from './driver.ts';
import { migrate, readVersion } from './schema.ts';

/** Checking every page takes about 3 ms a megabyte. In a larger file, damage is found when it is reached. */
const CHECK_UP_TO_BYTES = 64 * 1024 * 1024;

/** Four times SQLite's default, so that a page which changes again and again is copied out of the log less often. */
const CHECKPOINT_BYTES = 16 * 1024 * 1024;

/** Tells whether holdfast has written to the file before. */
export function prepareForReading(sql: Connection, shared: boolean): boolean {
  if (readVersion(sql, shared) === 0) return false;
  migrate(sql, shared);
  return true;
}

/** Writes nothing until the file is known to be sound, and holdfast's to write to. */
export function prepareForWriting(sql: Connection, shared: boolean): true {
  readVersion(sql, shared);
  const { db } = sql;
  const { size } = statSync(db.name);
  if (size <= CHECK_UP_TO_BYTES) checkPages(sql);
  if (size === 0 && !shared) db.pragma('auto_vacuum = INCREMENTAL');
  db.pragma('journal_mode = WAL');
  db.pragma('journal_size_limit = 33554432');
  db.pragma(`wal_autocheckpoint = ${CHECKPOINT_BYTES / Number(db.pragma('page_size', { simple: true }))}`);
  // For the lists that statements build, which would otherwise be files of their own.
  db.pragma('temp_store = MEMORY');
  // Every commit is still synced before anyone is told of it, by `LogSync`. macOS needs `fullfsync` for SQLite's own syncs.
  db.pragma('synchronous = NORMAL');
  db.pragma('fullfsync = ON');
  migrate(sql, shared);
  return true;
}

/** An application's tables are not ours to judge: their constraints may use functions that only its connection has. */
function checkPages(sql: Connection): void {
  const tables = sql.rows<[string]>("SELECT name FROM sqlite_schema WHERE type = 'table'").flat();
  const own = tables.filter((name) => /^holdfast_\w+$/.test(name));
  // A check of the whole file also covers its list of free pages.
  for (const target of own.length === tables.length ? ['1'] : own) {
    const verdict = sql.db.pragma(`quick_check(${target})`, { simple: true });
    if (verdict !== 'ok') throw sqliteError(String(verdict).replaceAll('\n', ' '), 'SQLITE_CORRUPT');
  }
}
