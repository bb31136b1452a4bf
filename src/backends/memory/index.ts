import { definitionOf, type QueueRef, queueNameOf } from '../../definitions/definition.ts';
import { describeHeldJob, type HeldJob } from '../../formats/job-info.ts';
import { type Clock, systemClock } from '../../util/clock.ts';
import { objectWith, parseOptions } from '../../util/options.ts';
import type { Backend } from '../backend.ts';
import { createStoreBackend } from '../store/backend.ts';
import { readDetails, toRecord } from '../store/rows.ts';
import { MemoryStore } from './store.ts';

export interface MemoryOptions {
  /** The time that holds, schedules and rate limits follow. Default: the system's. */
  clock?: Clock;
}

export interface Memory extends Backend {
  /** The queue's held jobs, soonest first: delayed, deferred, or waiting for a retry. */
  deferred(queue: QueueRef): HeldJob[];
}

/** A backend with no I/O, for tests. It behaves like the others, except that its jobs end with the process. */
export function memory(options?: MemoryOptions): Memory {
  const { clock = systemClock } = parseOptions('memory', options, {
    clock: objectWith<Clock>('at', 'a clock: { now, at }'),
  });
  const store = new MemoryStore(clock);
  return Object.assign(createStoreBackend(store), {
    deferred(queue: QueueRef): HeldJob[] {
      const name = queueNameOf(queue);
      const rows = store.listNow({ queue: name, state: 'held', after: undefined, limit: Infinity });
      return rows.map((row) => describeHeldJob(toRecord(row, readDetails(row)), name, definitionOf(queue)));
    },
  });
}
