// The admin's calls, on any store.
import type { JobRecord } from '../../definitions/job-record.ts';
import type { Clock } from '../../util/clock.ts';
import { HoldfastError, inspectShort } from '../../util/errors.ts';
import { nextTurn } from '../../util/timers.ts';
import type { DeadEntry, JobLookup, JobRecords, JobState, JobStatus, QueueAdmin } from '../features.ts';
import { cancelled, madeReady, purged, redriven } from './changes.ts';
import type { FoundRow, JobStore, ListQuery, RowChange } from './job-store.ts';
import { hasExpired } from './pruning.ts';
import { readDetails, toRecord, toStatus, toStoredJob } from './rows.ts';

/** Most listings want only one screen of jobs, so pages start small and grow. */
const FIRST_PAGE_SIZE = 100;
const LARGEST_PAGE_SIZE = 1000;

const MAX_REMEMBERED = 5000;

const recordOf = (row: FoundRow): JobRecord => toRecord(row, readDetails(row));

/** `query.limit` is the most rows in all. */
async function* pages(store: JobStore, query: ListQuery): AsyncGenerator<FoundRow[]> {
  let { after, limit: left } = query;
  for (let size = FIRST_PAGE_SIZE; left > 0; size = Math.min(2 * size, LARGEST_PAGE_SIZE)) {
    const page = await store.list({ ...query, after, limit: Math.min(left, size) });
    if (page.length === 0) return;
    yield page;
    left -= page.length;
    after = page.at(-1);
    // A store may read synchronously, and a long search would then keep the event loop to itself.
    await nextTurn();
  }
}

export function createQueueAdmin(store: JobStore, clock: Clock): QueueAdmin {
  function toDeadEntry(letter: FoundRow): DeadEntry {
    // If it has been redriven and has died again meanwhile, it is another dead letter.
    const change = (next: (row: FoundRow) => RowChange): Promise<boolean> =>
      store.update(letter.queue, letter.id, (row) =>
        row.seq === letter.seq && row.state === 'dead' && row.details === letter.details ? next(row) : undefined,
      );
    return {
      job: recordOf(letter),
      remove: () => change((row) => purged(row, clock.now())),
      redrive: (job) => change((row) => redriven(row, job)),
    };
  }

  return {
    counts: (queue) => store.counts(queue),
    async *listDead(queue) {
      // They are counted first, so that redriven jobs which die again are not met a second time.
      const limit = await store.countDead(queue);
      for await (const page of pages(store, { queue, state: 'dead', after: undefined, limit, oldestFirst: true }))
        yield page.map(toDeadEntry);
    },
    hasQueue: async (queue) => (await store.queues()).includes(queue),
    isPaused: (queue) => store.isPaused(queue),
    setPaused: (queue, paused) => store.setPaused(queue, paused),
  };
}

export function createLookup(store: JobStore, clock: Clock): JobLookup {
  return {
    queues: () => store.queues(),
    async held(queue, limit) {
      const held: JobRecord[] = [];
      for await (const page of pages(store, { queue, state: 'held', after: undefined, limit }))
        held.push(...page.map(recordOf));
      return held;
    },
    schedules: async (queue) => [...(await store.schedules(queue)).values()],
    cancel: (queue, id) => store.update(queue, id, (row) => cancelled(row, clock.now())),
    runNow: (queue, id) => store.update(queue, id, (row) => madeReady(row, clock.now())),
  };
}

export function createRecords(store: JobStore, clock: Clock): JobRecords {
  const unexpired = (rows: FoundRow[]): FoundRow[] => rows.filter((row) => !hasExpired(row, clock.now()));

  /** The rows that were listed last, without their contents. The next page goes on from one even if it has moved since. */
  const listed = new Map<string, FoundRow>();

  function remember(rows: readonly FoundRow[], state: JobState | undefined): void {
    for (const row of rows) {
      listed.delete(`${state} ${row.id}`);
      listed.set(`${state} ${row.id}`, { ...row, body: '', details: null, result: undefined });
    }
    for (const key of listed.keys())
      if (listed.size > MAX_REMEMBERED) listed.delete(key);
      else break;
  }

  async function positionOf(queue: string, state: JobState | undefined, id: string): Promise<FoundRow> {
    const fits = (row: FoundRow): boolean => row.queue === queue && row.state === (state ?? row.state);
    const remembered = listed.get(`${state} ${id}`);
    const row = remembered && fits(remembered) ? remembered : (await store.find([id], false)).find(fits);
    if (row) return row;
    throw new HoldfastError(
      'unknown-job',
      `The job ${inspectShort(id)} is not in this list any more. Start from the first page`,
    );
  }

  return {
    async get(id) {
      const [row] = unexpired(await store.find([id], true));
      return row && toStoredJob(row);
    },
    async statuses(queue, ids) {
      const rows = unexpired(await store.find(ids, false)).reverse();
      const statuses = new Map<string, JobStatus>();
      for (const row of [...rows, ...rows.filter((one) => one.queue === queue)]) statuses.set(row.id, toStatus(row));
      return statuses;
    },
    async *list(queue, state, id) {
      const after = id === undefined ? undefined : await positionOf(queue, state, id);
      for await (const page of pages(store, { queue, state, after, limit: Infinity })) {
        remember(page, state);
        yield unexpired(page).map(toStoredJob);
      }
    },
    workers: () => store.workers(),
  };
}
