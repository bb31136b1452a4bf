import { type Body, type Headers, NO_HEADERS, type Packet } from '../../contract/index.ts';
import { HELD_AT } from './clock-steps.ts';
import type { Connection } from './connection.ts';

/** One read loads about this much at most, however many jobs were asked for. */
const READ_BYTES = 16 * 1024 * 1024;

/** A packet with its place in the file. */
export interface Stored extends Packet {
  readonly seq: number;
  readonly keyed: boolean;
  readonly unfinishedRuns: number | null;
}

/** Long bodies are left out, and fetched one by one until there is enough. */
export const SELECT_STORED = `
  SELECT seq, id, name, iif(octet_length(body) < 4000, body, NULL), headers, l.priority, enqueued_at, l.due_at,
    unfinished_runs, unique_key IS NOT NULL
  FROM holdfast_line l CROSS JOIN holdfast_jobs USING (seq)`;

type Row = [number, string, string, Body | null, string | null, number, number, number, number | null, number];

function readHeaders(text: string): Headers {
  const { [HELD_AT]: _, ...headers } = JSON.parse(text);
  return Object.keys(headers).length > 0 ? headers : NO_HEADERS;
}

/** Runs a query that starts with `SELECT_STORED`. */
export function select(sql: Connection, query: string, ...values: unknown[]): Stored[] {
  const found: Stored[] = [];
  let bytes = 0;
  for (const row of sql.rows<Row>(query, ...values)) {
    const [seq, id, name, short, text, priority, enqueuedAt, dueAt, unfinishedRuns, keyed] = row;
    const body = short ?? sql.row<[Body]>('SELECT body FROM holdfast_jobs WHERE seq = ?', seq)?.[0] ?? '';
    const headers = text === null ? NO_HEADERS : readHeaders(text);
    found.push({ id, name, body, headers, priority, enqueuedAt, dueAt, seq, keyed: keyed === 1, unfinishedRuns });
    bytes += body.length;
    if (bytes > READ_BYTES) break;
  }
  return found;
}
