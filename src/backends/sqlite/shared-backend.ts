import { resolve } from 'node:path';
import type { Database, Transaction } from 'better-sqlite3';
import type { Outgoing, QueueSpec } from '../../contract/index.ts';
import { HoldfastError } from '../../support/errors.ts';
import { Arrivals } from './arrivals.ts';
import { SqliteBackend } from './backend.ts';
import { Connection } from './connection.ts';
import { migrate } from './schema.ts';

/** The backend in an application's own file. Only `publishInTransaction` uses the application's connection. */
export class SharedSqliteBackend extends SqliteBackend {
  readonly #application: Database;
  readonly #publish: Transaction<(queue: string, packets: readonly Outgoing[]) => string[]>;

  constructor(db: Database) {
    super(resolve(db.name), true);
    this.#application = db;
    this.#publish = db.transaction(store.bind(undefined, new Connection(db)));
    // In WAL mode better-sqlite3 stops syncing each commit, and SQLite lets nobody change that inside a transaction.
    db.pragma('synchronous = FULL');
    db.pragma('fullfsync = ON');
  }

  override publish(
    queue: QueueSpec,
    packets: readonly Outgoing[],
    signal?: AbortSignal,
  ): Promise<string[] | undefined> {
    if (!this.#application.inTransaction) return super.publish(queue, packets, signal);
    const problem = 'this call would store the job even if your open transaction rolled back. Use enqueueInTransaction';
    return Promise.reject(new HoldfastError('invalid-option', `Cannot enqueue on ${queue.name}: ${problem}`));
  }

  publishInTransaction({ name }: QueueSpec, packets: readonly Outgoing[]): string[] {
    // Inside the application's transaction this is a savepoint.
    return this.#publish.immediate(name, packets);
  }
}

function store(sql: Connection, queue: string, packets: readonly Outgoing[]): string[] {
  // The tables are looked for every time, because the transaction that created them may have been rolled back.
  migrate(sql, true);
  const arrivals = new Arrivals(sql);
  const ids = packets.map((packet) => arrivals.add(queue, packet));
  arrivals.flush();
  return ids;
}
