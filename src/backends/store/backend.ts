import type { NewJob } from '../../definitions/job-record.ts';
import { noop } from '../../util/async.ts';
import { systemClock } from '../../util/clock.ts';
import type { Backend } from '../backend.ts';
import { closedError } from '../errors.ts';
import type { JobStore, NewRow } from './job-store.ts';
import { createLookup, createQueueAdmin, createRecords } from './queries.ts';
import { toNewRow } from './rows.ts';
import { StoreSubscription } from './subscription.ts';

/** Turns any job store into a backend. */
export function createStoreBackend(store: JobStore): Backend {
  const { name, address, clock = systemClock, insertInTransaction } = store;
  const subscriptions = new Set<StoreSubscription>();
  let closing: Promise<void> | undefined;

  function toRows(jobs: readonly NewJob[]): NewRow[] {
    const now = clock.now();
    return jobs.map((job) => toNewRow(job, now));
  }

  return {
    name,
    address,
    clock: store.clock,
    traits: { fixedPrefetch: false, enforcesTtl: false, maxDelayErrorMs: clock === systemClock ? 5 : 0 },

    declare: (queue) => store.declare(queue.name),
    enqueue: (queue, jobs, signal) => store.insert(queue.name, toRows(jobs), signal),

    async subscribe(consumer) {
      const subscription = new StoreSubscription(store, consumer, () => subscriptions.delete(subscription));
      try {
        await subscription.start();
        if (closing) throw closedError(name);
      } catch (error) {
        await subscription.close().catch(noop);
        throw error;
      }
      subscriptions.add(subscription);
      return subscription;
    },

    close() {
      closing ??= Promise.allSettled([...subscriptions].map((one) => one.backendClosing())).then(() => store.close());
      return closing;
    },

    admin: createQueueAdmin(store, clock),
    lookup: createLookup(store, clock),
    records: createRecords(store, clock),
    schedules: {
      advance: (queue, schedule, step) =>
        store.advanceSchedule(queue.name, schedule, (stored) => {
          const next = step(stored);
          return next && { state: next.state, row: next.job && toNewRow(next.job, clock.now()) };
        }),
      names: async (queue) => [...(await store.schedules(queue)).keys()],
    },
    transactions: insertInTransaction && { enqueue: (queue, jobs) => insertInTransaction(queue.name, toRows(jobs)) },
  };
}
