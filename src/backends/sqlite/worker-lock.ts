import { randomInt } from 'node:crypto';
import { realpathSync, rmSync, statSync } from 'node:fs';
import type { Connection } from './connection.ts';
import { DATABASE_LOCK, LockCheck, listDescriptors } from './descriptors.ts';
import { FileLock } from './file-lock.ts';

function lockPath(sql: Connection, id: number): string {
  return `${realpathSync(sql.db.name)}-worker-${id}`;
}

/**
 * The lock beside the database that proves a worker alive. A blocked event loop keeps it, and a killed process loses
 * it at once. No timed lease could do both.
 */
export class WorkerLock {
  readonly id: number = randomInt(1, 2 ** 47);
  readonly #path: string;
  #lock: FileLock | undefined;
  #check: LockCheck | undefined;

  constructor(sql: Connection) {
    this.#path = lockPath(sql, this.id);
    this.#take();
  }

  /** A process loses its lock when it reads or copies the lock's file, as a backup of the folder does. */
  keep(): void {
    if (!this.#check || (this.#lock && !this.#check.lost)) return;
    this.#lock?.release();
    this.#take();
  }

  release(): void {
    this.#check?.close();
    this.#check = undefined;
    this.#lock?.release();
    rmSync(this.#path, { force: true });
  }

  #take(): void {
    this.#check?.close();
    this.#lock = FileLock.take(this.#path);
    this.#check = new LockCheck(statSync(this.#path), DATABASE_LOCK, listDescriptors());
  }
}

/** Sorts the registered workers by whether they hold their locks. */
export function findLiveWorkers(sql: Connection): { alive: number[]; dead: number[] } {
  const ids = sql.rows<[number]>('SELECT id FROM holdfast_workers').flat();
  const alive = ids.filter((id) => FileLock.isHeld(lockPath(sql, id)));
  return { alive, dead: ids.filter((id) => !alive.includes(id)) };
}

export function removeLockFiles(sql: Connection, workers: readonly number[]): void {
  for (const id of workers) rmSync(lockPath(sql, id), { force: true });
}
