import { existsSync } from 'node:fs';
import type { Database } from 'better-sqlite3';
import { openDatabase } from './driver.ts';
import { isBusy } from './errors.ts';

/**
 * A lock that the operating system releases when its process ends, and only then. Node has no call for one,
 * so this is an empty SQLite file with a transaction left open on it.
 */
export class FileLock {
  readonly #db: Database;

  private constructor(db: Database) {
    this.#db = db;
  }

  /** Gives nothing if the lock is held, by this process or another. */
  static take(path: string): FileLock | undefined {
    const db = openDatabase(path, { timeout: 0 });
    try {
      db.exec('PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE');
      return new FileLock(db);
    } catch (error) {
      db.close();
      if (isBusy(error)) return undefined;
      throw error;
    }
  }

  /** Only reads, so it also works on a lock of another user. */
  static isHeld(path: string): boolean {
    if (!existsSync(path)) return false;
    const db = openDatabase(path, { timeout: 0, readonly: true });
    try {
      db.pragma('schema_version');
      return false;
    } catch (error) {
      if (isBusy(error)) return true;
      throw error;
    } finally {
      db.close();
    }
  }

  release(): void {
    this.#db.close();
  }
}
