import TinyQueue from 'tinyqueue';
import { type Clock, DeadlineTimer } from '../../util/clock.ts';
import { Fifo } from '../../util/fifo.ts';
import { byFirstJob, type Run } from '../run.ts';

/** A job that would wait for longer goes back to the backend as a held job, and leaves room for others. */
const LONGEST_WAIT_IN_MEMORY_MS = 1000;

/** A rescheduled job may be cancelled or taken by another worker, so no start is reserved further ahead than this. */
const LONGEST_RESERVATION_MS = 15 * 60_000;

/** The state of one key's limit. */
interface Bucket {
  /** When the starts of the last `per` milliseconds took place. */
  readonly starts: Fifo<number>;
  waiting: TinyQueue<Run> | undefined;
  timer: DeadlineTimer | undefined;
  /** For each priority: the last window that rescheduled jobs are due in, and how many of its starts they have taken. */
  reservations: Map<number, { windowStart: number; taken: number }> | undefined;
}

export interface RateLimiterHooks {
  /** A run that was kept waiting may try again. */
  retry(run: Run): void;
  /** Offers to hold a run's job in the backend for `delay` milliseconds. It gives false if it has to wait in memory. */
  reschedule(run: Run, delay: number, isLongWait: boolean): boolean;
}

/** Keeps one handler to `max` starts in any span of `per`, for each key, and to none during a cooldown. */
export class RateLimiter {
  /** How many runs it keeps waiting. */
  waiting = 0;
  #cooldownUntil = 0;
  readonly #max: number;
  readonly #per: number;
  readonly #clock: Clock;
  readonly #hooks: RateLimiterHooks;
  readonly #buckets = new Map<string, Bucket>();
  readonly #sweeper: DeadlineTimer;

  constructor(limit: { max: number; per: number } | undefined, clock: Clock, hooks: RateLimiterHooks) {
    this.#max = limit?.max ?? Number.MAX_SAFE_INTEGER;
    this.#per = limit?.per ?? 0;
    this.#clock = clock;
    this.#hooks = hooks;
    this.#sweeper = new DeadlineTimer(clock, () => this.#sweep());
  }

  get isCoolingDown(): boolean {
    return this.#clock.now() < this.#cooldownUntil;
  }

  /** Whether the run may start now, which is then counted. If not, it waits here or has been rescheduled. */
  tryAcquire(run: Run): boolean {
    const now = this.#clock.now();
    const bucket = this.#bucket(run.first.rateKey, now);
    if (this.#remaining(bucket, now) > 0) {
      bucket.starts.push(now);
      return true;
    }
    const earliestStart =
      this.#nextFreeAt(bucket, now) + Math.floor((bucket.waiting?.length ?? 0) / this.#max) * this.#per;
    if (this.#reserve(bucket, run, earliestStart, now)) return false;
    bucket.waiting ??= new TinyQueue([], byFirstJob);
    bucket.waiting.push(run);
    this.waiting++;
    this.#setTimer(bucket, now);
    return false;
  }

  /** Sets when the cooldown ends. If that is sooner than before, the waiting runs try again on a later turn. */
  setCooldown(until: number): void {
    const shortened = until < this.#cooldownUntil;
    this.#cooldownUntil = until;
    if (shortened) for (const bucket of this.#buckets.values()) if (bucket.waiting?.length) bucket.timer?.fireBy(0);
  }

  /** Forgets the waiting runs. The record of starts stays, so a pause does not lift the limit. */
  clear(): void {
    this.waiting = 0;
    this.#sweeper.clear();
    for (const bucket of this.#buckets.values()) {
      bucket.waiting = undefined;
      bucket.timer?.clear();
    }
  }

  #bucket(key: string, now: number): Bucket {
    let bucket = this.#buckets.get(key);
    if (!bucket) {
      bucket = { starts: new Fifo(), waiting: undefined, timer: undefined, reservations: undefined };
      this.#buckets.set(key, bucket);
      this.#sweeper.fireBy(now + Math.max(this.#per, 1000));
    }
    return bucket;
  }

  /** How many more runs may start now. */
  #remaining({ starts }: Bucket, now: number): number {
    while ((starts.peek() ?? Infinity) <= now - this.#per) starts.shift();
    return now < this.#cooldownUntil ? 0 : this.#max - starts.length;
  }

  /** When the next run may start, if none may now. */
  #nextFreeAt({ starts }: Bucket, now: number): number {
    if (now < this.#cooldownUntil && starts.length < this.#max) return this.#cooldownUntil;
    return Math.max(this.#cooldownUntil, (starts.peek() ?? now) + this.#per);
  }

  /** Rescheduled jobs are spread over windows of `max` starts, so that each comes back once, when it can start. */
  #reserve(bucket: Bucket, run: Run, earliestStart: number, now: number): boolean {
    const { priority } = run.first.record;
    const last = bucket.reservations?.get(priority) ?? { windowStart: 0, taken: 0 };
    const windowStart = Math.max(earliestStart, last.windowStart + (last.taken >= this.#max ? this.#per : 0));
    const dueAt = Math.min(windowStart, earliestStart + LONGEST_RESERVATION_MS);
    if (!this.#hooks.reschedule(run, Math.ceil(dueAt - now), earliestStart - now > LONGEST_WAIT_IN_MEMORY_MS))
      return false;
    const taken = windowStart - last.windowStart >= this.#per ? 1 : last.taken + 1;
    bucket.reservations ??= new Map();
    if (dueAt === windowStart) bucket.reservations.set(priority, { windowStart, taken });
    return true;
  }

  #setTimer(bucket: Bucket, now: number): void {
    bucket.timer ??= new DeadlineTimer(this.#clock, () => this.#wakeWaiting(bucket));
    bucket.timer.fireBy(this.#nextFreeAt(bucket, now));
  }

  #wakeWaiting(bucket: Bucket): void {
    const now = this.#clock.now();
    const runs: Run[] = [];
    for (const count = this.#remaining(bucket, now); runs.length < count && bucket.waiting?.length; this.waiting--) {
      const run = bucket.waiting.pop() as Run;
      if (run.isWanted) runs.push(run);
    }
    if (bucket.waiting?.length) this.#setTimer(bucket, now);
    for (const run of runs) this.#hooks.retry(run);
  }

  /** Forgets the keys that are no longer in use. */
  #sweep(): void {
    const now = this.#clock.now();
    for (const [key, bucket] of this.#buckets) {
      this.#remaining(bucket, now);
      const isReserved = [...(bucket.reservations?.values() ?? [])].some(({ windowStart }) => windowStart > now);
      if (bucket.starts.length === 0 && !bucket.waiting?.length && !isReserved) this.#buckets.delete(key);
    }
    if (this.#buckets.size > 0) this.#sweeper.fireBy(now + Math.max(this.#per, 1000));
  }
}
