import { randomInt } from 'node:crypto';
import { realpathSync, rmSync, statSync } from 'node:fs';
import type { Connection } from './connection.ts';
import { DATABASE_LOCK, LockCheck, listDescriptors } from './descriptors.ts';
import { FileLock } from './file-lock.ts';
import { claimedBy, putBack } from './line.ts';
import { disown } from './queues.ts';

function lockPath(sql: Connection, id: number): string {
  return `${realpathSync(sql.db.name)}-worker-${id}`;
}

/**
 * A worker's row in the file, and the lock beside the file that proves it alive. A blocked event loop keeps the
 * lock and a killed process loses it at once, which no timed lease could do both of.
 */
export class WorkerRegistration {
  readonly id: number = randomInt(1, 2 ** 47);
  readonly #path: string;
  #lock: FileLock | undefined;
  #check: LockCheck | undefined;

  /** Runs in a transaction. The lock comes first, so that nobody ever sees the row without it. */
  constructor(sql: Connection) {
    this.#path = lockPath(sql, this.id);
    this.#takeLock();
    try {
      sql.run('INSERT INTO holdfast_workers VALUES (?)', this.id);
    } catch (error) {
      this.end();
      throw error;
    }
  }

  /** While the row exists, so do the worker's claims: the two are only ever removed together. */
  isRegistered(sql: Connection): boolean {
    return sql.row('SELECT 1 FROM holdfast_workers WHERE id = ?', this.id) !== undefined;
  }

  /** A process loses its lock when it reads or copies the lock's file, as a backup of the folder does. */
  keepLock(): void {
    if (!this.#check || (this.#lock && !this.#check.lost)) return;
    this.#lock?.release();
    this.#takeLock();
  }

  end(): void {
    this.#check?.close();
    this.#check = undefined;
    this.#lock?.release();
    rmSync(this.#path, { force: true });
  }

  #takeLock(): void {
    this.#check?.close();
    this.#lock = FileLock.take(this.#path);
    this.#check = new LockCheck(statSync(this.#path), DATABASE_LOCK, listDescriptors());
  }
}

export function findDeadWorkers(sql: Connection): number[] {
  const ids = sql.rows<[number]>('SELECT id FROM holdfast_workers').flat();
  return ids.filter((id) => !FileLock.isHeld(lockPath(sql, id)));
}

/** Runs in a transaction. */
export function removeWorker(sql: Connection, id: number, died: boolean): void {
  putBack(sql, claimedBy(sql, id), died ? 'orphaned' : 'handedBack');
  disown(sql, id);
  sql.run('DELETE FROM holdfast_workers WHERE id = ?', id);
  if (died) rmSync(lockPath(sql, id), { force: true });
}
