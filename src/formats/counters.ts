// The rules for a job's counters that the envelope and a message's headers have in common.
import type { Counters } from '../definitions/job-record.ts';

/** The base priority is written only when it is not 0, so a deferred job without one was enqueued at 0. */
export function basePriorityOf(written: number | undefined, deferrals: number, priority: number): number {
  return written ?? (deferrals > 0 ? 0 : priority);
}

export function needsBasePriority({ deferrals, basePriority }: Counters): boolean {
  return deferrals > 0 && basePriority > 0;
}

/** Reads a count from a header. Anything but an unsigned integer counts as absent, and a huge one is capped. */
export function readCount(value: string | undefined): number | undefined {
  return value !== undefined && /^\d+$/.test(value) ? Math.min(Number(value), 2 ** 52) : undefined;
}
