import type { Database, RunResult, Statement } from 'better-sqlite3';

/** A database, with each statement prepared on its first use. */
export class Connection {
  readonly db: Database;
  readonly #statements = new Map<string, Statement<unknown[], unknown>>();

  constructor(db: Database) {
    this.db = db;
  }

  run(sql: string, ...values: unknown[]): RunResult {
    return this.#statement(sql).run(...values);
  }

  /** Rows are arrays, which cost half as much to build as objects. */
  rows<Row extends unknown[]>(sql: string, ...values: unknown[]): Row[] {
    return this.#statement(sql).all(...values) as Row[];
  }

  row<Row extends unknown[]>(sql: string, ...values: unknown[]): Row | undefined {
    return this.#statement(sql).get(...values) as Row | undefined;
  }

  #statement(sql: string): Statement<unknown[], unknown> {
    let statement = this.#statements.get(sql);
    if (!statement) {
      statement = this.db.prepare(sql).safeIntegers(false);
      if (statement.reader) statement.raw();
      this.#statements.set(sql, statement);
    }
    return statement;
  }
}
