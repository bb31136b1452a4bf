// Deletes the stored state of schedules that no worker has any more. Such state would be listed for ever, and if the
// schedule came back, it would pass for a missed tick. A wrong guess costs little: a running worker that finds its
// state gone enqueues its tick all the same, and only the catching up after a stop is lost.
import type { QueueSpec } from '../definitions/queue.ts';
import { defaultName, type ScheduleState } from '../definitions/schedule.ts';
import type { RunningSchedule, ScheduleSetup } from './running-schedule.ts';

/** A schedule is retired when its tick has been overdue for this long while another worker of its queue ran. */
export const RETIRE_AFTER_MS = 3_600_000;

/** What one worker does with one queue. */
export interface QueueRole {
  readonly queue: QueueSpec;
  /** Whether it takes jobs from the queue. */
  readonly handled: boolean;
  readonly schedules: RunningSchedule[];
}

function isUnnamed({ name, cron, timezone }: Pick<ScheduleState, 'name' | 'cron' | 'timezone'>, job: string): boolean {
  return name === defaultName(job, cron, timezone);
}

/** Looks at the queue's stored schedules that this worker lacks. Resolves with when the next could be retired. */
export async function retireSchedules(
  { backend, clock }: ScheduleSetup,
  { queue, handled, schedules }: QueueRole,
  startedAt: number,
  starting: boolean,
): Promise<number> {
  const own = new Set(schedules.map(({ schedule }) => schedule.name));
  const scheduledJobs = new Set(schedules.map(({ schedule }) => schedule.definition.name));
  // A schedule without a name is known by its expression, so a change of that looks like a new one for the same job.
  const changedJobs = new Set(
    schedules
      .filter(({ isNew, schedule }) => starting && isNew && isUnnamed(schedule, schedule.definition.name))
      .map(({ schedule }) => schedule.definition.name),
  );

  function retireAt(state: ScheduleState): number {
    if (changedJobs.has(state.job) && isUnnamed(state, state.job)) return -Infinity;
    // A process that only schedules may be away for any time while the queue's workers run.
    const inItsPlace = scheduledJobs.has(state.job) || (handled && state.handled !== false);
    return inItsPlace ? Math.max(state.next ?? 0, startedAt) + RETIRE_AFTER_MS : Infinity;
  }

  let soonest = Infinity;
  for (const name of (await backend.schedules?.names(queue.name)) ?? []) {
    if (own.has(name)) continue;
    await backend.schedules?.advance(queue, name, (text) => {
      const time = text === undefined ? -Infinity : retireAt(JSON.parse(text));
      if (time <= clock.now()) return { state: undefined };
      soonest = Math.min(soonest, time);
      return undefined;
    });
  }
  return soonest;
}
