// The statements that delete the records of finished jobs. Finding them only reads, so that it needs no write lock.
import type { PruneRule } from '../../store/job-store.ts';
import type { Connection } from '../connection.ts';
import { STATE_CODES } from '../schema.ts';
import { ranksOf } from './find.ts';
import { idOf } from './queues.ts';

/** One step deletes no more than this, so that it does not hold up the jobs. */
const MAX_ROWS = 5000;
const MAX_BYTES = 32 * 1024 * 1024;

const FINISHED = [STATE_CODES.done, STATE_CODES.dropped, STATE_CODES.cancelled];

/** A range of the index, from its start up to and with the job at `time` and `seq`. */
export interface IndexRange {
  readonly queue: number;
  readonly state: number;
  readonly rank: number;
  readonly time: number;
  readonly seq: number;
}

const IN_RANGE =
  'FROM holdfast_index WHERE queue = :queue AND state = :state AND rank = :rank AND (time, seq) <= (:time, :seq)';
const SEQS = `seq IN (SELECT seq ${IN_RANGE})`;
const NTH_IN_RANGE = `SELECT time, seq ${IN_RANGE} ORDER BY time, seq LIMIT 1 OFFSET :offset`;
const BYTES_OF_FIRST = `
  SELECT avg(octet_length(body)) FROM holdfast_jobs WHERE seq IN (SELECT seq ${IN_RANGE} ORDER BY time, seq LIMIT 32)`;
const NEWEST_SURPLUS = `
  ${FINISHED.map((state) => `SELECT time, seq FROM holdfast_index WHERE queue = :queue AND state = ${state} AND rank = 0`).join(' UNION ALL ')}
  ORDER BY time DESC, seq DESC LIMIT 1 OFFSET :offset`;

/** Gives the ranges to delete in one step, and tells whether more is left after them. */
export function findExpired(
  sql: Connection,
  name: string,
  rule: PruneRule,
): { ranges: IndexRange[]; hasMore: boolean } {
  const queue = idOf(sql, name);
  const [surplusTime = -Infinity, surplusSeq = 0] =
    sql.row<number[]>(NEWEST_SURPLUS, { queue, offset: rule.maxKeptByDefault }) ?? [];
  const ranges: IndexRange[] = [];
  let hasMore = false;
  for (const state of FINISHED) {
    for (const rank of ranksOf(sql, queue, state)) {
      const tooOld = { queue, state, rank, time: rule.now - (rank || rule.defaultKeep), seq: Number.MAX_SAFE_INTEGER };
      const all = rank === 0 && surplusTime > tooOld.time ? { ...tooOld, time: surplusTime, seq: surplusSeq } : tooOld;
      const bytes = sql.row<[number | null]>(BYTES_OF_FIRST, all)?.[0];
      if (typeof bytes !== 'number') continue;
      const offset = Math.min(MAX_ROWS, Math.floor(MAX_BYTES / bytes));
      const end = sql.row<[number, number]>(NTH_IN_RANGE, { ...all, offset });
      ranges.push(end ? { ...all, time: end[0], seq: end[1] } : all);
      hasMore ||= end !== undefined;
    }
  }
  return { ranges, hasMore };
}

export function deleteRange(sql: Connection, range: IndexRange): void {
  sql.run(`DELETE FROM holdfast_jobs WHERE ${SEQS}`, range);
  sql.run(`DELETE FROM holdfast_states WHERE ${SEQS}`, range);
  sql.run(`DELETE ${IN_RANGE}`, range);
}
