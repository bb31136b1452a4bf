import type { Backend } from '../../contract/index.ts';
import { definitionOf, type QueueRef, queueNameOf } from '../../definitions/definition.ts';
import { type HeldJob, summarizeHeld } from '../../formats/job-info.ts';
import { type Clock, systemClock } from '../../util/clock.ts';
import { objectWith, parseOptions } from '../../util/options.ts';
import { MemoryBackend } from './backend.ts';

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
  const backend = new MemoryBackend(clock);
  return Object.assign(backend, {
    deferred(queue: QueueRef): HeldJob[] {
      const name = queueNameOf(queue);
      return backend.heldNow(name).map((packet) => summarizeHeld(packet, name, definitionOf(queue)));
    },
  });
}
