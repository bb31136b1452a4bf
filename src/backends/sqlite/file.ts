import { performance } from 'node:perf_hooks';
import { closedError } from '../../contract/index.ts';
import { ignore, oncePerTick, type Pending, pending } from '../../support/async.ts';
import { Alarm, monotonicClock } from '../../support/clock.ts';
import { sleep } from '../../support/timers.ts';
import { Arrivals } from './arrivals.ts';
import type { Connection } from './connection.ts';
import { explain, isBusy, isDamage } from './failures.ts';
import { LogSync } from './log-sync.ts';
import { openExisting, openForWriting } from './open.ts';
import { bellFor } from './watcher.ts';

/** How long a call waits for another connection's write lock. */
const LOCK_WAIT = 30_000;
const TRY_AGAIN_AFTER_FAILURE = 250;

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
  /** Runs once everybody has been told of the commit, because it runs handlers, which may write again. */
  deliver(): void;
  failed(error: Error): void;
  backendClosing(): Promise<void>;
}

export type Write<T = unknown> = (sql: Connection, arrivals: Arrivals) => T;

interface Batch {
  readonly writes: Write[];
  readonly lastWrites: ((sql: Connection) => void)[];
  readonly queues: Set<string>;
  readonly done: Pending<undefined>;
  readonly since: number;
}

/** The SQLite file. Everything written in one tick goes into one transaction, and so shares one sync of the disk. */
export class File {
  readonly path: string;
  readonly participants = new Set<Participant>();
  /** Asks for a commit at the end of this tick. */
  readonly schedule: () => void = oncePerTick(() => this.#commit());
  readonly #shared: boolean;
  readonly #retry = new Alarm(monotonicClock, this.schedule);
  #writer: Connection | undefined;
  #reader: Connection | undefined;
  #batch: Batch | undefined;
  #log: LogSync | undefined;
  #ring: () => void = ignore;
  #restUntil = 0;
  #damage: Error | undefined;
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
    this.#batch ??= { writes: [], lastWrites: [], queues: new Set(), done: pending(), since: performance.now() };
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
    const done = this.write(ignore);
    if (!this.#closed) this.#batch?.lastWrites.push(write);
    return done;
  }

  /** Gives undefined if there is no file yet, and does not create one. */
  async read<T>(read: (sql: Connection) => T): Promise<T | undefined> {
    for (const since = performance.now(); ; await sleep(1)) {
      if (this.#closed) throw closedError('sqlite');
      try {
        if (!this.#writer) this.#reader ??= openExisting(this.path, this.#shared);
        const sql = this.#writer ?? this.#reader;
        return sql && read(sql);
      } catch (error) {
        if (!isBusy(error) || performance.now() - since > LOCK_WAIT) throw explain(this.path, error);
      }
    }
  }

  changed(queue: string | undefined): void {
    for (const participant of this.participants) participant.changed(queue);
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#batch?.done.promise.catch(ignore);
    this.participants.clear();
    this.#retry.clear();
    await this.#log?.close();
    this.#reader?.db.close();
    this.#writer?.db.close();
  }

  #commit(): void {
    const batch = this.#batch;
    if (!batch && this.participants.size === 0) return;
    // A failed commit writes to the log too, which wakes the watcher, which would ask for another at once.
    if (!batch && performance.now() < this.#restUntil) {
      this.#retry.by(this.#restUntil);
      return;
    }
    const participants = [...this.participants];
    try {
      if (this.#damage) throw this.#damage;
      const sql = this.#open();
      if (!batch && !participants.some((participant) => participant.needsCommit(sql))) return;
      sql.run('BEGIN IMMEDIATE');
      for (const participant of participants) participant.settle(sql);
      if (batch) this.#apply(batch, sql);
      for (const participant of participants) participant.claim(sql);
      sql.run('COMMIT');
    } catch (error) {
      this.#fail(error);
      return;
    }
    this.#batch = undefined;
    if (batch) this.#ring();

    for (const participant of participants) participant.committed();
    // A claim need not wait for the disk: a power cut that undoes it ends its worker too.
    for (const participant of participants) participant.deliver();
    this.#log?.request(batch?.done);
  }

  #open(): Connection {
    this.#writer ??= openForWriting(this.path, this.#shared);
    if (!this.#log) {
      this.#ring = bellFor(this.path);
      this.#log = new LogSync(this.path, (cause) => {
        this.#damage = explain(this.path, cause);
        return this.#damage;
      });
    }
    return this.#writer;
  }

  #apply({ writes, lastWrites, queues }: Batch, sql: Connection): void {
    const arrivals = new Arrivals(sql);
    for (const write of writes) write(sql, arrivals);
    arrivals.flush();
    for (const write of lastWrites) write(sql);
    for (const queue of queues) this.changed(queue);
  }

  #fail(cause: unknown): void {
    const now = performance.now();
    const began = this.#writer?.db.inTransaction;
    if (began) this.#writer?.db.exec('ROLLBACK');
    if (!began && isBusy(cause) && now - (this.#batch?.since ?? now) < LOCK_WAIT) {
      this.#retry.by(now + 1);
      return;
    }
    const error = explain(this.path, cause);
    if (isDamage(cause)) this.#damage = error;
    this.#batch?.done.reject(error);
    this.#batch = undefined;
    for (const participant of this.participants) participant.failed(error);
    this.#restUntil = now + TRY_AGAIN_AFTER_FAILURE;
    this.schedule();
  }
}
