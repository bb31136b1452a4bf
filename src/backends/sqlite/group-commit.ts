import { performance } from 'node:perf_hooks';
import { noop, oncePerTick, type Resolvers, withResolvers } from '../../util/async.ts';
import { DeadlineTimer, monotonicClock } from '../../util/clock.ts';
import { HoldfastError } from '../../util/errors.ts';
import { sleep } from '../../util/timers.ts';
import { closedError } from '../errors.ts';
import type { Connection } from './connection.ts';
import { isBusy, isCorruption, toHoldfastError } from './errors.ts';
import { errorFor } from './file-check.ts';
import { OpenDatabase } from './open-database.ts';
import { WalSync } from './wal-sync.ts';
import { createNotifier } from './watcher.ts';

/** How long a call waits for another connection's write lock. */
const LOCK_WAIT_MS = 30_000;

/** A write may run more than once, if its transaction has to be rolled back and tried again. */
export type Write = (sql: Connection) => void;

/** The commit may or may not have taken effect. */
export class UncertainCommit extends HoldfastError {}

/** The writes of one tick. They share a transaction, and so one sync of the disk. A failure rolls back all of them. */
export class Batch {
  /** They run in this order, so that a job's key is free for the next one, and a claim sees the jobs that were just added. */
  readonly settlements: Write[] = [];
  readonly writes: Write[] = [];
  readonly claims: Write[] = [];
  readonly committed: Resolvers<undefined> = withResolvers();
  readonly durable: Resolvers<undefined> = withResolvers();
  readonly since: number = performance.now();

  constructor() {
    // Each caller waits for only one of the two.
    for (const { promise } of [this.committed, this.durable]) promise.catch(noop);
  }
}

/** The SQLite file, with the connection that is open at the moment. */
export class GroupCommitter {
  readonly path: string;
  readonly #shared: boolean;
  readonly #onBegin: Write;
  readonly #commitSoon = oncePerTick(() => this.#commit());
  readonly #retryTimer = new DeadlineTimer(monotonicClock, this.#commitSoon);
  #database: OpenDatabase | undefined;
  #batch: Batch | undefined;
  #log: WalSync | undefined;
  #notify: () => void = noop;
  #fatalError: Error | undefined;
  #closed = false;

  /** `onBegin` runs first in every transaction. */
  constructor(path: string, shared: boolean, onBegin: Write) {
    this.path = path;
    this.#shared = shared;
    this.#onBegin = onBegin;
  }

  get hasBatch(): boolean {
    return this.#batch !== undefined;
  }

  /** The batch that is committed at the end of this tick. It throws once the file is closed. */
  batch(): Batch {
    if (this.#closed) throw closedError('sqlite');
    this.#batch ??= new Batch();
    this.#commitSoon();
    return this.#batch;
  }

  /** Resolves with what `write` gave, once that is durable. */
  async write<T>(write: (sql: Connection) => T): Promise<T> {
    const { writes, durable } = this.batch();
    let result: T | undefined;
    writes.push((sql) => {
      result = write(sql);
    });
    await durable.promise;
    return result as T;
  }

  /** Gives undefined if there is no file yet, and does not create one. */
  async read<T>(read: (sql: Connection) => T): Promise<T | undefined> {
    for (const since = performance.now(); ; await sleep(1)) {
      if (this.#closed) throw closedError('sqlite');
      try {
        this.#dropIfStale();
        this.#database ??= OpenDatabase.forReading(this.path, this.#shared);
        return this.#database && read(this.#database.sql);
      } catch (error) {
        if (!isBusy(error) || performance.now() - since > LOCK_WAIT_MS) throw toHoldfastError(this.path, error);
      }
    }
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#batch?.durable.promise.catch(noop);
    this.#retryTimer.clear();
    await this.#log?.close();
    this.#database?.close();
  }

  #commit(): void {
    const batch = this.#batch;
    if (!batch) return;
    try {
      if (this.#fatalError) throw this.#fatalError;
      const database = this.#openForWriting();
      const { sql } = database;
      sql.run('BEGIN IMMEDIATE');
      this.#onBegin(sql);
      for (const writes of [batch.settlements, batch.writes, batch.claims]) for (const write of writes) write(sql);
      // Another thread may have copied the files meanwhile. Without the write lock, a commit could overwrite another.
      if (database.locksLost) {
        sql.run('ROLLBACK');
        this.#commitSoon();
        return;
      }
      sql.run('COMMIT');
      if (database.state !== 'intact') {
        const problem = 'had its files copied, moved or removed during a commit, so what was written may not be there';
        throw new UncertainCommit('storage', `${this.path} ${problem}`);
      }
    } catch (error) {
      this.#fail(batch, error);
      return;
    }
    this.#batch = undefined;
    this.#notify();
    batch.committed.resolve(undefined);
    // A claim need not wait for the disk, since a power cut that undoes it ends its worker too.
    this.#log?.request(batch.durable, { isUrgent: batch.writes.length > 0, afterThisTick: batch.claims.length > 0 });
  }

  #openForWriting(): OpenDatabase {
    this.#dropIfStale();
    if (this.#database?.writable) return this.#database;
    const database = OpenDatabase.forWriting(this.path, this.#shared);
    this.#database?.close();
    this.#database = undefined;
    try {
      this.#notify = createNotifier(this.path);
      const earlier = this.#log;
      this.#log = new WalSync(this.path, (cause) => {
        this.#fatalError = toHoldfastError(this.path, cause);
        return this.#fatalError;
      });
      void earlier?.close();
    } catch (error) {
      database.close();
      throw error;
    }
    this.#database = database;
    return database;
  }

  /** Lets go of a connection whose files have changed, so that the next use opens them again. Throws if it must not. */
  #dropIfStale(): void {
    const state = this.#database?.state ?? 'intact';
    if (state === 'intact') return;
    this.#database?.abandon();
    // Another file may hold other jobs under the same numbers. And the application's connection is not ours to reopen.
    if (state === 'replaced' || this.#shared) throw errorFor(state, this.path);
    this.#database = undefined;
  }

  #fail(batch: Batch, cause: unknown): void {
    const now = performance.now();
    const began = this.#database?.sql.db.inTransaction;
    if (began) this.#database?.sql.db.exec('ROLLBACK');
    if (!began && isBusy(cause) && now - batch.since < LOCK_WAIT_MS) {
      this.#retryTimer.fireBy(now + 1);
      return;
    }
    const error = toHoldfastError(this.path, cause);
    if (isCorruption(cause)) this.#fatalError = error;
    this.#batch = undefined;
    batch.committed.reject(error);
    batch.durable.reject(error);
  }
}
