// Decides what a worker does about one schedule, from what is stored. There is no I/O here.
import type { Schedule, ScheduleState } from '../definitions/schedule.ts';

/** A tick that a running worker is later for than this counts as missed, as after a suspend or an outage. */
const MISSED_AFTER_MS = 60_000;

/** A worker that starts just after a tick has not missed it, because the others may be about to enqueue it. */
const START_GRACE_MS = 1000;

/** When the clock is set back by less than this, the ticks that it passes again are not repeated. */
const SMALL_CLOCK_STEP_MS = 60_000;

/** How long a changed expression stands after its worker last renewed the lease. */
export const LEASE_MS = 60_000;

/** What one worker knows when it looks at a schedule. Times are in milliseconds since the epoch. */
export interface WorkerView {
  readonly now: number;
  readonly startedAt: number;
  /** Whether the worker is starting. If not, and there is no `tick`, it is checking that its state is still stored. */
  readonly starting: boolean;
  /** The tick that the worker has waited for. */
  readonly tick: number | undefined;
  /** What was stored as `next` after the worker's previous look. */
  readonly seenNext: number | undefined;
}

export interface Decision {
  /** The next tick to store. */
  readonly next: number;
  /** The tick to enqueue a job for, if any. */
  readonly enqueue?: number | undefined;
}

export function hasExpression(state: ScheduleState, { cron, timezone }: Schedule): boolean {
  return state.cron === cron && state.timezone === timezone;
}

/** Gives nothing if the stored state is to stay as it is. */
export function decide(schedule: Schedule, stored: ScheduleState | undefined, view: WorkerView): Decision | undefined {
  const { now, tick, starting } = view;
  // The clock has been set back since the worker woke.
  if (tick !== undefined && tick > now) return undefined;
  if (stored && hasExpression(stored, schedule)) {
    if (tick === undefined && !starting) return undefined;
    const next = stored.next ?? Infinity;
    if (next <= now) return enqueueTick(schedule, next, view);
    // Usually another worker was first. But a time that is far ahead, and that nobody moves, is from before the clock
    // was set back. Waiting for it would silence the schedule.
    const unmoved = starting || next === view.seenNext;
    if (!unmoved || next <= schedule.nextAfter(now + SMALL_CLOCK_STEP_MS)) return undefined;
    return tick === undefined ? { next: schedule.nextAfter(now) } : enqueueTick(schedule, tick, view);
  }
  // A schedule that is new or has changed starts with its next tick.
  if (starting) return { next: schedule.nextAfter(now) };
  // While a change is rolled out, the newest expression stands for as long as its worker lives.
  const leaseLeft = (stored?.leaseUntil ?? 0) - now;
  if (leaseLeft > 0 && leaseLeft <= 2 * LEASE_MS) return undefined;
  // The state is gone, or belongs to a worker that is gone.
  if (tick === undefined) return { next: schedule.nextAfter(now) };
  // This worker has waited for the tick, so the tick is due.
  return stored?.last === tick ? undefined : enqueueTick(schedule, tick, view);
}

/** All the ticks that were missed give one job at most, which takes the id of the first. */
function enqueueTick({ nextAfter, catchUp }: Schedule, tick: number, { now, startedAt }: WorkerView): Decision {
  // A start that lies in the future is from before the clock was set back.
  const runningSince = startedAt <= now ? startedAt - START_GRACE_MS : 0;
  const missed = tick < Math.max(runningSince, now - MISSED_AFTER_MS);
  if (!missed) return { next: nextAfter(tick), enqueue: tick };
  return { next: nextAfter(now), enqueue: catchUp ? tick : undefined };
}
