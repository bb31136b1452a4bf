import type { Database, Transaction } from 'better-sqlite3';
import type { Outgoing, QueueSpec } from '../../contract/index.ts';
import { HoldfastError } from '../../util/errors.ts';
import { SqliteBackend } from './backend.ts';
import { followClock } from './clock-steps.ts';
import { Connection } from './connection.ts';
import { errorFor, FileCheck } from './file-check.ts';
import { InsertBatch } from './insert-batch.ts';
import { migrate } from './schema.ts';

/** The backend in an application's own file. Only `publishInTransaction` uses the application's connection. */
export class SharedSqliteBackend extends SqliteBackend {
  readonly #application: Connection;
  readonly #path: string;
  #check: FileCheck | undefined;
  readonly #publish: Transaction<(queue: string, packets: readonly Outgoing[]) => string[]>;

  constructor(db: Database) {
    const application = new Connection(db);
    // Not `db.name`, which is relative to the working directory of the time when the file was opened.
    const [, , path] = application.row('PRAGMA database_list') as [number, string, string];
    super(path, true);
    this.#application = application;
    this.#path = path;
    this.#publish = db.transaction((queue, packets) => this.#store(queue, packets));
    // In WAL mode better-sqlite3 stops syncing each commit, and SQLite lets nobody change that inside a transaction.
    db.pragma('synchronous = FULL');
    db.pragma('fullfsync = ON');
  }

  override publish(
    queue: QueueSpec,
    packets: readonly Outgoing[],
    signal?: AbortSignal,
  ): Promise<string[] | undefined> {
    if (!this.#application.db.inTransaction) return super.publish(queue, packets, signal);
    const problem = 'this call would store the job even if your open transaction rolled back. Use enqueueInTransaction';
    return Promise.reject(new HoldfastError('invalid-option', `Cannot enqueue on ${queue.name}: ${problem}`));
  }

  publishInTransaction({ name }: QueueSpec, packets: readonly Outgoing[]): string[] {
    const state = this.#check?.state ?? 'intact';
    if (state !== 'intact') throw errorFor(state, this.#path);
    // Inside the application's transaction this is a savepoint.
    return this.#publish.immediate(name, packets);
  }

  override close(): Promise<void> {
    this.#check?.close();
    this.#check = undefined;
    return super.close();
  }

  #store(queue: string, packets: readonly Outgoing[]): string[] {
    const sql = this.#application;
    if (!this.#check && sql.row('PRAGMA journal_mode')?.[0] === 'wal') this.#check = new FileCheck(this.#path);
    // The tables are looked for every time, because the transaction that created them may have been rolled back.
    migrate(sql, true);
    followClock(sql);
    const arrivals = new InsertBatch(sql);
    const ids = packets.map((packet) => arrivals.add(queue, packet));
    arrivals.flush();
    return ids;
  }
}
