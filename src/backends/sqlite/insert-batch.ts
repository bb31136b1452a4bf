import { NO_HEADERS, type Outgoing } from '../../contract/index.ts';
import { CLOCK_PRECISION_MS, HELD_AT } from './clock-steps.ts';
import type { Connection } from './connection.ts';
import { finish, remove } from './line.ts';
import { register } from './queues.ts';
import { DEAD, HELD, READY } from './schema.ts';
import type { Stored } from './stored.ts';

const COLUMNS = ['queue', 'due_at', 'priority', 'enqueued_at', 'unique_key', 'id', 'name', 'headers', 'body'];
const ROW = `(${COLUMNS.map(() => '?')})`;

/** Rows go in by the largest of these that they fill, which takes half the time of one statement for each. */
const INSERTS = [32, 4, 1].map((rows) => ({
  length: rows * COLUMNS.length,
  statement: `INSERT OR FAIL INTO holdfast_jobs (${COLUMNS}) VALUES ${Array(rows).fill(ROW)}`,
}));

const JOIN_LINE = `
  INSERT OR FAIL INTO holdfast_line SELECT queue, ?, ? * priority, due_at, seq, priority
  FROM holdfast_jobs WHERE seq > ?`;

const CLEAR_KEY = 'UPDATE holdfast_jobs SET unique_key = NULL WHERE seq = ?';

/** Ready jobs are served in order of `due_at`. This keeps their order through a step that `followClock` cannot see. */
let latestReady = 0;

/** The new jobs of one transaction. They are gathered, and stored together by `flush`. */
export class InsertBatch {
  readonly #sql: Connection;
  readonly #now = Date.now();
  readonly #queues = new Map<string, number>();
  /** The values of `COLUMNS`, row after row, for each state. */
  readonly #values: [ready: unknown[], held: unknown[], dead: unknown[]] = [[], [], []];
  readonly #keys = new Set<string>();
  readonly #succeeded: number[] = [];

  constructor(sql: Connection) {
    this.#sql = sql;
  }

  /** Returns the id under which the packet is stored. */
  add(queue: string, packet: Outgoing): string {
    const { unique } = packet;
    const older = unique && this.#find(queue, unique.key);
    if (older) {
      const [seq, id] = older;
      if (!unique.replace) return id;
      // One that is running goes on without its key.
      if (!remove(this.#sql, seq, [HELD, READY])) this.#sql.run(CLEAR_KEY, seq);
    }
    this.#gather(queue, packet, unique?.key ?? null);
    return packet.id;
  }

  /** Stores a successor in place of a claimed job. It takes over the unique key, unless it is a dead letter. */
  succeed(queue: string, { seq, keyed }: Stored, successor: Outgoing): void {
    const key = keyed && this.#sql.row<[string | null]>('SELECT unique_key FROM holdfast_jobs WHERE seq = ?', seq)?.[0];
    // At once, because a later packet of this transaction may look for the key.
    if (key) finish(this.#sql, [seq]);
    else this.#succeeded.push(seq);
    this.#gather(queue, successor, key && successor.kind !== 'dead' ? key : null);
  }

  flush(): void {
    const sql = this.#sql;
    if (this.#succeeded.length > 0) finish(sql, this.#succeeded.splice(0));
    for (const [state, values] of this.#values.entries()) {
      if (values.length === 0) continue;
      const before = sql.row<[number | null]>('SELECT max(seq) FROM holdfast_jobs')?.[0] ?? 0;
      let at = 0;
      for (const { length, statement } of INSERTS) {
        for (; at + length <= values.length; at += length) sql.run(statement, ...values.slice(at, at + length));
      }
      sql.run(JOIN_LINE, state, state === READY ? -1 : 0, before);
      values.length = 0;
    }
    this.#keys.clear();
  }

  #gather(queue: string, packet: Outgoing, key: string | null): void {
    const { id, name, body, priority, enqueuedAt } = packet;
    const isHeld = packet.dueAt > this.#now && packet.dueAt !== enqueuedAt;
    const state = packet.kind === 'dead' ? DEAD : isHeld ? HELD : READY;
    const dueAt = state === READY ? this.#readySince(packet) : packet.dueAt;
    const stored = state === HELD && !packet.dueAtIsDate ? { ...packet.headers, [HELD_AT]: this.#now } : packet.headers;
    const headers = stored === NO_HEADERS ? null : JSON.stringify(stored);
    this.#values[state].push(this.#idOf(queue), dueAt, priority, enqueuedAt, key, id, name, headers, body);
    if (key !== null) this.#keys.add(key);
  }

  #readySince({ dueAt }: Outgoing): number {
    if (latestReady > this.#now + CLOCK_PRECISION_MS) latestReady = this.#now;
    latestReady = Math.max(latestReady, Math.min(dueAt, this.#now));
    return latestReady;
  }

  #find(queue: string, key: string): [seq: number, id: string] | undefined {
    if (this.#keys.has(key)) this.flush();
    return this.#sql.row(
      'SELECT seq, id FROM holdfast_jobs WHERE queue = ? AND unique_key = ?',
      this.#idOf(queue),
      key,
    );
  }

  #idOf(queue: string): number {
    let id = this.#queues.get(queue);
    if (id === undefined) {
      id = register(this.#sql, queue);
      this.#queues.set(queue, id);
    }
    return id;
  }
}
