import type { Connection } from '../connection.ts';

/** For a statement that takes a list of rows' numbers as one parameter, in JSON. */
export const SEQ_IN_LIST = 'seq IN (SELECT value FROM json_each(?))';

/**
 * Inserts many rows with few statements, which takes half the time of one statement for each.
 * `values` are the rows' columns, row after row. It returns the number of the last row.
 */
export function multiRowInsert(head: string, columns: number): (sql: Connection, values: readonly unknown[]) => number {
  const row = `(${Array(columns).fill('?')})`;
  const statements = [32, 4, 1].map((rows) => ({
    length: rows * columns,
    text: `${head} VALUES ${Array(rows).fill(row)}`,
  }));
  return (sql, values) => {
    let at = 0;
    let last: number | bigint = 0;
    for (const { length, text } of statements) {
      for (; at + length <= values.length; at += length)
        last = sql.run(text, ...values.slice(at, at + length)).lastInsertRowid;
    }
    return Number(last);
  };
}
