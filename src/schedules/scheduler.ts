import TinyQueue from 'tinyqueue';
import type { QueueSpec } from '../definitions/queue.ts';
import type { Schedule } from '../definitions/schedule.ts';
import { DeadlineTimer } from '../util/clock.ts';
import { clearInterval, setInterval } from '../util/timers.ts';
import { LEASE_MS } from './next-tick.ts';
import { type QueueRole, RETIRE_AFTER_MS, retireSchedules } from './retire.ts';
import { RunningSchedule, type ScheduleSetup } from './running-schedule.ts';

/** How many schedules are at the backend at once. On SQLite they share a commit, and on RabbitMQ each takes a channel. */
const MAX_AT_ONCE = 50;
const TRY_AGAIN_AFTER_MS = 500;
const RESTORE_EVERY_MS = 3_600_000;
const CHECK_CLOCK_EVERY_MS = 500;

const byTick = (a: RunningSchedule, b: RunningSchedule): number => a.tick - b.tick;

async function inGroups<T>(items: readonly T[], action: (item: T) => Promise<void>): Promise<void> {
  for (let at = 0; at < items.length; at += MAX_AT_ONCE)
    await Promise.all(items.slice(at, at + MAX_AT_ONCE).map(action));
}

/** Runs all the schedules of one worker on one timer, and retires the stored ones that no worker has. */
export class Scheduler {
  readonly #setup: ScheduleSetup;
  readonly #roles = new Map<string, QueueRole>();
  readonly #schedules: readonly RunningSchedule[];
  readonly #timers: Record<'tick' | 'retry' | 'lease' | 'retire' | 'restore', DeadlineTimer>;
  readonly #intervals: NodeJS.Timeout[] = [];
  #waiting = new TinyQueue<RunningSchedule>([], byTick);
  #failed: RunningSchedule[] = [];
  #enqueueing = 0;
  #startedAt = 0;
  #latestTime = 0;
  #stopped = false;

  /** `handled` are the queues that the worker takes jobs from. */
  constructor(setup: ScheduleSetup, schedules: readonly Schedule[], handled: readonly QueueSpec[]) {
    this.#setup = setup;
    for (const queue of handled) this.#roles.set(queue.name, { queue, handled: true, schedules: [] });
    this.#schedules = schedules.map((schedule) => {
      const { queue } = schedule.definition;
      const role = this.#roles.get(queue.name) ?? { queue, handled: false, schedules: [] };
      const running = new RunningSchedule(setup, schedule, role.handled);
      this.#roles.set(queue.name, role);
      role.schedules.push(running);
      return running;
    });
    this.#timers = {
      tick: new DeadlineTimer(setup.clock, () => this.#enqueueDue()),
      retry: new DeadlineTimer(setup.steadyClock, () => this.#wait(this.#failed.splice(0))),
      lease: new DeadlineTimer(setup.steadyClock, () => void this.#keepLeases()),
      restore: new DeadlineTimer(setup.steadyClock, () => void this.#restore()),
      retire: new DeadlineTimer(setup.clock, () => void this.#retire()),
    };
  }

  async start(): Promise<void> {
    this.#startedAt = this.#setup.clock.now();
    await inGroups(this.#schedules, (running) => running.start());
    const retiring = this.#retire(true);
    // Another worker may store a schedule at any time, and be gone again before its first tick.
    this.#intervals.push(setInterval(() => void this.#retire(), RETIRE_AFTER_MS).unref());
    if (this.#schedules.length === 0) return;
    await retiring;
    this.#intervals.push(setInterval(() => this.#checkClock(), CHECK_CLOCK_EVERY_MS).unref());
    this.#renewLeasesLater();
    this.#timers.restore.fireWithin(RESTORE_EVERY_MS);
    this.#wait(this.#schedules);
  }

  /** No tick is begun after the call. Resolves when the leases have been given up. */
  async stop(): Promise<void> {
    this.#stopped = true;
    for (const timer of Object.values(this.#timers)) timer.clear();
    for (const interval of this.#intervals) clearInterval(interval);
    await this.#keepLeases();
  }

  #wait(schedules: readonly RunningSchedule[]): void {
    for (const running of schedules) this.#waiting.push(running);
    this.#enqueueDue();
  }

  #enqueueDue(): void {
    const now = this.#setup.clock.now();
    this.#latestTime = Math.max(this.#latestTime, now);
    while (!this.#stopped && this.#enqueueing < MAX_AT_ONCE) {
      const tick = this.#waiting.peek()?.tick ?? Infinity;
      if (tick > now) {
        this.#timers.tick.fireBy(tick);
        return;
      }
      void this.#enqueue(this.#waiting.pop() as RunningSchedule);
    }
  }

  async #enqueue(running: RunningSchedule): Promise<void> {
    this.#enqueueing++;
    try {
      await running.enqueueTick();
      this.#waiting.push(running);
    } catch (error) {
      this.#report(`The schedule ${running.schedule.name} could not enqueue, and will try again`, error);
      this.#failed.push(running);
      if (!this.#stopped) this.#timers.retry.fireWithin(TRY_AGAIN_AFTER_MS);
    }
    this.#enqueueing--;
    this.#enqueueDue();
  }

  /** After the clock has been set back, the next ticks come sooner than those that are being waited for. */
  #checkClock(): void {
    const now = this.#setup.clock.now();
    const setBack = now < this.#latestTime;
    this.#latestTime = now;
    if (!setBack) return;
    const waiting = this.#waiting.data;
    for (const running of waiting) running.tick = Math.min(running.tick, running.schedule.nextAfter(now));
    this.#waiting = new TinyQueue(waiting, byTick);
    this.#enqueueDue();
  }

  #renewLeasesLater(): void {
    if (!this.#stopped && this.#schedules.some(({ hasLease }) => hasLease)) this.#timers.lease.fireWithin(LEASE_MS / 3);
  }

  /** Renews the leases while the worker runs, and gives them up once it has stopped. */
  async #keepLeases(): Promise<void> {
    const leased = this.#schedules.filter(({ hasLease }) => hasLease);
    await inGroups(leased, (running) => running.keepLease(!this.#stopped)).catch((error: unknown) =>
      this.#report('A changed schedule could not be kept from older workers', error),
    );
    this.#renewLeasesLater();
  }

  /** Without its stored state, a schedule could not catch up on a tick that its workers miss. */
  async #restore(): Promise<void> {
    // One that is due by now is about to be stored with its tick.
    const isWaiting = ({ tick }: RunningSchedule): boolean => !this.#stopped && tick > this.#setup.clock.now();
    await inGroups(this.#schedules, async (running) => (isWaiting(running) ? running.restore() : undefined)).catch(
      (error: unknown) => this.#report('The schedules could not be checked', error),
    );
    if (!this.#stopped) this.#timers.restore.fireWithin(RESTORE_EVERY_MS);
  }

  async #retire(starting = false): Promise<void> {
    try {
      for (const role of this.#roles.values()) {
        const soonest = await retireSchedules(this.#setup, role, this.#startedAt, starting);
        if (!this.#stopped) this.#timers.retire.fireBy(soonest);
      }
    } catch (error) {
      this.#report('Old schedules could not be retired', error);
    }
  }

  #report(what: string, error: unknown): void {
    if (!this.#stopped) this.#setup.events.problem(what, error);
  }
}
