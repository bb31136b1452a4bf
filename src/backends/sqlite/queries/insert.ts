// The statements that add jobs. `OR FAIL` spares SQLite an undo journal for each statement, here and elsewhere:
// after any failure, the whole transaction is rolled back.
import type { NewRow } from '../../store/job-store.ts';
import { type InsertPlan, type KeyHolder, planInserts } from '../../store/rules.ts';
import { readySince } from '../clock-steps.ts';
import type { Connection } from '../connection.ts';
import { DEAD, HELD, READY } from '../schema.ts';
import { deleteJobs, unindexWaiting } from './change.ts';
import { multiRowInsert } from './multi-row.ts';
import { declare } from './queues.ts';

const insertJobs = multiRowInsert(
  'INSERT OR FAIL INTO holdfast_jobs (queue, id, name, enqueued_at, due_at, priority, needs_envelope, details, body)',
  9,
);
const insertKeys = multiRowInsert('INSERT OR REPLACE INTO holdfast_unique', 3);

const INDEX = 'INSERT OR FAIL INTO holdfast_index SELECT queue,';
const NEW_JOBS = 'FROM holdfast_jobs WHERE seq >= :first';

/** What follows the insert of the jobs, for each way in which they can arrive. */
const FOLLOW_UPS = {
  ready: [`${INDEX} ${READY}, -priority, due_at, seq, priority, NULL ${NEW_JOBS}`],
  heldForSpan: [`${INDEX} ${HELD}, 0, due_at, seq, priority, :now ${NEW_JOBS}`],
  heldUntilDate: [`${INDEX} ${HELD}, 0, due_at, seq, priority, NULL ${NEW_JOBS}`],
  dead: [
    `${INDEX} ${DEAD}, 0, due_at, seq, priority, NULL ${NEW_JOBS}`,
    `INSERT OR FAIL INTO holdfast_states SELECT seq, queue, ${DEAD}, due_at, priority, due_at, NULL, details, NULL ${NEW_JOBS}`,
  ],
};

type Arrival = keyof typeof FOLLOW_UPS;

function arrivalOf({ state, dueAtIsDate }: NewRow): Arrival {
  if (state !== 'held') return state;
  return dueAtIsDate ? 'heldUntilDate' : 'heldForSpan';
}

const FIND_HOLDER = `
  SELECT seq, id, EXISTS (SELECT 1 FROM holdfast_claims c WHERE c.seq = u.seq)
  FROM holdfast_unique u CROSS JOIN holdfast_jobs USING (seq) WHERE u.queue = ? AND key = ?`;

export function insert(sql: Connection, name: string, rows: readonly NewRow[]): InsertPlan {
  const queue = declare(sql, name);
  const plan = planInserts(rows, (key): KeyHolder | undefined => {
    const found = sql.row<[number, string, number]>(FIND_HOLDER, queue, key);
    return found && { seq: found[0], id: found[1], isRunning: found[2] === 1 };
  });
  for (const seq of plan.replaced) unindexWaiting(sql, seq);
  deleteJobs(sql, plan.replaced);

  const groups = new Map<Arrival, NewRow[]>();
  for (const row of plan.rows) {
    const group = groups.get(arrivalOf(row));
    if (group) group.push(row);
    else groups.set(arrivalOf(row), [row]);
  }
  for (const [arrival, group] of groups) insertGroup(sql, queue, arrival, group);
  return plan;
}

function insertGroup(sql: Connection, queue: number, arrival: Arrival, rows: readonly NewRow[]): void {
  const now = Date.now();
  const values: unknown[] = [];
  for (const { id, name, enqueuedAt, dueAt, priority, needsEnvelope, details, body } of rows) {
    const time = arrival === 'ready' ? readySince(dueAt, now) : dueAt;
    values.push(queue, id, name, enqueuedAt, time, priority, Number(needsEnvelope), details, body);
  }
  const first = insertJobs(sql, values) - rows.length + 1;
  for (const statement of FOLLOW_UPS[arrival]) sql.run(statement, { first, now });
  const keys: unknown[] = [];
  for (const [index, { unique }] of rows.entries()) if (unique) keys.push(queue, unique.key, first + index);
  insertKeys(sql, keys);
}
