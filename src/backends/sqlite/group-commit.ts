import { performance } from 'node:perf_hooks';
import { closedError } from '../../contract/index.ts';
import { noop, oncePerTick, type Resolvers, withResolvers } from '../../util/async.ts';
import { DeadlineTimer, monotonicClock } from '../../util/clock.ts';
import { HoldfastError } from '../../util/errors.ts';
import { sleep } from '../../util/timers.ts';
import { followClock } from './clock-steps.ts';
import type { Connection } from './connection.ts';
import { isBusy, isCorruption, toHoldfastError } from './errors.ts';
import { errorFor } from './file-check.ts';
import { InsertBatch } from './insert-batch.ts';
import { OpenDatabase } from './open-database.ts';
import { WalSync } from './wal-sync.ts';
import { createNotifier } from './watcher.ts';

/** How long a call waits for another connection's write lock. */
const LOCK_WAIT_MS = 30_000;
const RETRY_AFTER_FAILURE_MS = 250;

/** Takes part in every commit, so that a worker's settlements and claims ride along with the other writes. */
export interface Participant {
  /** Whether it has anything to write. Runs outside a transaction. */
  needsCommit(sql: Connection): boolean;
  /** Runs first in the transaction. */
  settle(sql: Connection): void;
  /** Runs last in it, and so sees the jobs that it adds. */
  claim(sql: Connection): void;
  /** A write has changed this queue, or any queue. */
  changed(queue: string | undefined): void;
  committed(): void;
  rolledBack(): void;
  /** Runs once everybody has been told of the commit, because it runs handlers, which may write again. */
  deliver(): void;
  /** `unsure` means that the commit may have taken effect all the same. */
  failed(error: Error, unsure: boolean): void;
  backendClosing(): Promise<void>;
}

export type Write<T = unknown> = (sql: Connection, arrivals: InsertBatch) => T;

interface Batch {
  readonly writes: Write[];
  readonly lastWrites: ((sql: Connection) => void)[];
  readonly queues: Set<string>;
  readonly done: Resolvers<undefined>;
  readonly since: number;
}

/** The SQLite file. Everything written in one tick goes into one transaction, and so shares one sync of the disk. */
export class GroupCommitter {
  readonly path: string;
  readonly participants = new Set<Participant>();
  /** Asks for a commit at the end of this tick. */
  readonly schedule: () => void = oncePerTick(() => this.#commit());
  readonly #shared: boolean;
  readonly #retry = new DeadlineTimer(monotonicClock, this.schedule);
  #database: OpenDatabase | undefined;
  #batch: Batch | undefined;
  #log: WalSync | undefined;
  #notify: () => void = noop;
  #backoffUntil = 0;
  #fatalError: Error | undefined;
  #closed = false;

  constructor(path: string, shared: boolean) {
    this.path = path;
    this.#shared = shared;
  }

  /**
   * Resolves when the write is durable. A failed commit is rolled back whole, and rejects every write in it.
   * `queue` names the queue that it changes, so that its consumers look again.
   */
  write(write: Write, queue?: string): Promise<undefined> {
    if (this.#closed) return Promise.reject(closedError('sqlite'));
    this.#batch ??= { writes: [], lastWrites: [], queues: new Set(), done: withResolvers(), since: performance.now() };
    this.#batch.writes.push(write);
    if (queue !== undefined) this.#batch.queues.add(queue);
    this.schedule();
    return this.#batch.done.promise;
  }

  /**
   * Like `write`, but after all the other writes of its transaction. Removing a worker needs that, because its
   * settlements rely on a check of its presence that was made when the transaction began.
   */
  writeLast(write: (sql: Connection) => void): Promise<undefined> {
    const done = this.write(noop);
    if (!this.#closed) this.#batch?.lastWrites.push(write);
    return done;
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

  changed(queue: string | undefined): void {
    for (const participant of this.participants) participant.changed(queue);
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#batch?.done.promise.catch(noop);
    this.participants.clear();
    this.#retry.clear();
    await this.#log?.close();
    this.#database?.close();
  }

  #commit(): void {
    const batch = this.#batch;
    if (!batch && this.participants.size === 0) return;
    // A failed commit writes to the log too, which wakes the watcher, which would ask for another at once.
    if (!batch && performance.now() < this.#backoffUntil) {
      this.#retry.fireBy(this.#backoffUntil);
      return;
    }
    const participants = [...this.participants];
    try {
      if (this.#fatalError) throw this.#fatalError;
      const database = this.#openForWriting();
      const { sql } = database;
      if (!batch && !participants.some((participant) => participant.needsCommit(sql))) return;
      sql.run('BEGIN IMMEDIATE');
      for (const participant of participants) participant.settle(sql);
      if (batch) this.#apply(batch, sql);
      for (const participant of participants) participant.claim(sql);
      // Another thread may have copied the files meanwhile. Without the write lock, a commit could overwrite another.
      if (database.locksLost) {
        sql.run('ROLLBACK');
        for (const participant of participants) participant.rolledBack();
        this.schedule();
        return;
      }
      sql.run('COMMIT');
      if (database.state !== 'intact') {
        const problem = 'had its files copied, moved or removed during a commit, so what was written may not be there';
        this.#rejectAll(new HoldfastError('storage', `${this.path} ${problem}`), true);
        return;
      }
    } catch (error) {
      this.#fail(error);
      return;
    }
    this.#batch = undefined;
    if (batch) this.#notify();

    for (const participant of participants) participant.committed();
    // A claim need not wait for the disk: a power cut that undoes it ends its worker too.
    for (const participant of participants) participant.deliver();
    this.#log?.request(batch?.done);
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
    this.changed(undefined);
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

  #apply({ writes, lastWrites, queues }: Batch, sql: Connection): void {
    if (followClock(sql)) this.changed(undefined);
    const arrivals = new InsertBatch(sql);
    for (const write of writes) write(sql, arrivals);
    arrivals.flush();
    for (const write of lastWrites) write(sql);
    for (const queue of queues) this.changed(queue);
  }

  #fail(cause: unknown): void {
    const now = performance.now();
    const began = this.#database?.sql.db.inTransaction;
    if (began) this.#database?.sql.db.exec('ROLLBACK');
    if (!began && isBusy(cause) && now - (this.#batch?.since ?? now) < LOCK_WAIT_MS) {
      this.#retry.fireBy(now + 1);
      return;
    }
    const error = toHoldfastError(this.path, cause);
    if (isCorruption(cause)) this.#fatalError = error;
    this.#rejectAll(error, false);
  }

  #rejectAll(error: Error, unsure: boolean): void {
    this.#batch?.done.reject(error);
    this.#batch = undefined;
    for (const participant of this.participants) participant.failed(error, unsure);
    this.#backoffUntil = performance.now() + RETRY_AFTER_FAILURE_MS;
    this.schedule();
  }
}
