import TinyQueue from 'tinyqueue';
import { type Clock, DeadlineTimer } from '../../util/clock.ts';
import { Fifo } from '../../util/fifo.ts';
import { type ActiveJob, byPriority } from '../active-job.ts';

/** A task that would wait for longer goes back to the backend as a held job, and leaves room for others. */
const LONGEST_WAIT_IN_MEMORY = 1000;

/** Booked jobs may be cancelled or taken by another worker, so a later place is only settled when it comes nearer. */
const LONGEST_BOOKING = 15 * 60_000;

interface Bucket {
  /** When the starts of the last `per` milliseconds took place. */
  readonly starts: Fifo<number>;
  waiting: TinyQueue<ActiveJob> | undefined;
  alarm: DeadlineTimer | undefined;
  /** For each priority: the last round that postponed tasks are due in, and how many of its places they have taken. */
  bookings: Map<number, { at: number; taken: number }> | undefined;
}

export interface ThrottleHooks {
  /** The backend cannot deliver past tasks that wait, so in a rest they would keep the deferred one away. */
  readonly fixedWindow: boolean;
  /** A task that was kept waiting may try again. */
  ready(task: ActiveJob): void;
  /** Offers to hold a task in the backend until `dueAt`. False if it has to wait in memory. */
  postpone(task: ActiveJob, dueAt: number): boolean;
}

/** Keeps one handler to `max` starts in any span of `per`, for each key, and to none while it rests. */
export class RateLimiter {
  waiting = 0;
  #restUntil = 0;
  readonly #max: number;
  readonly #per: number;
  readonly #clock: Clock;
  readonly #hooks: ThrottleHooks;
  readonly #buckets = new Map<string, Bucket>();
  readonly #sweeper: DeadlineTimer;

  constructor(limit: { max: number; per: number } | undefined, clock: Clock, hooks: ThrottleHooks) {
    this.#max = limit?.max ?? Number.MAX_SAFE_INTEGER;
    this.#per = limit?.per ?? 0;
    this.#clock = clock;
    this.#hooks = hooks;
    this.#sweeper = new DeadlineTimer(clock, () => this.#sweep());
  }

  /** Whether the task may start now, which is then counted. If not, the throttle has taken it. */
  pass(task: ActiveJob): boolean {
    const now = this.#clock.now();
    const bucket = this.#bucket(task.rateKey, now);
    if (this.#places(bucket, now) > 0) {
      bucket.starts.push(now);
      return true;
    }
    const turn = this.#opensAt(bucket, now) + Math.floor((bucket.waiting?.length ?? 0) / this.#max) * this.#per;
    const inTheWay = now < this.#restUntil && this.#hooks.fixedWindow;
    if ((inTheWay || turn - now > LONGEST_WAIT_IN_MEMORY) && this.#book(bucket, task, turn)) return false;
    bucket.waiting ??= new TinyQueue([], byPriority);
    bucket.waiting.push(task);
    this.waiting++;
    this.#watch(bucket, now);
    return false;
  }

  /** Sets when the rest ends. Tasks that were waiting for a later end are looked at again, on a later turn. */
  rest(until: number): void {
    const shortened = until < this.#restUntil;
    this.#restUntil = until;
    if (shortened) for (const bucket of this.#buckets.values()) if (bucket.waiting?.length) bucket.alarm?.fireBy(0);
  }

  /** Gives up the waiting tasks. The record of starts stays, so a pause does not lift the limit. */
  drain(): ActiveJob[] {
    this.waiting = 0;
    this.#sweeper.clear();
    return [...this.#buckets.values()].flatMap((bucket) => {
      const tasks = bucket.waiting?.data ?? [];
      bucket.waiting = undefined;
      bucket.alarm?.clear();
      return tasks;
    });
  }

  #bucket(key: string, now: number): Bucket {
    let bucket = this.#buckets.get(key);
    if (!bucket) {
      bucket = { starts: new Fifo(), waiting: undefined, alarm: undefined, bookings: undefined };
      this.#buckets.set(key, bucket);
      this.#sweeper.fireBy(now + Math.max(this.#per, 1000));
    }
    return bucket;
  }

  #places({ starts }: Bucket, now: number): number {
    while ((starts.peek() ?? Infinity) <= now - this.#per) starts.shift();
    return now < this.#restUntil ? 0 : this.#max - starts.length;
  }

  /** When the next place comes free, if there is none now. */
  #opensAt({ starts }: Bucket, now: number): number {
    if (now < this.#restUntil && starts.length < this.#max) return this.#restUntil;
    return Math.max(this.#restUntil, (starts.peek() ?? now) + this.#per);
  }

  /** Postponed tasks are spread over rounds of `max`, so that each comes back once, when it can start. */
  #book(bucket: Bucket, task: ActiveJob, turn: number): boolean {
    const { at, taken } = bucket.bookings?.get(task.reading.priority) ?? { at: 0, taken: 0 };
    const round = Math.max(turn, at + (taken >= this.#max ? this.#per : 0));
    const dueAt = Math.min(round, turn + LONGEST_BOOKING);
    if (!this.#hooks.postpone(task, dueAt)) return false;
    bucket.bookings ??= new Map();
    if (dueAt === round)
      bucket.bookings.set(task.reading.priority, { at: round, taken: round - at >= this.#per ? 1 : taken + 1 });
    return true;
  }

  #watch(bucket: Bucket, now: number): void {
    bucket.alarm ??= new DeadlineTimer(this.#clock, () => this.#release(bucket));
    bucket.alarm.fireBy(this.#opensAt(bucket, now));
  }

  #release(bucket: Bucket): void {
    const now = this.#clock.now();
    const count = Math.min(this.#places(bucket, now), bucket.waiting?.length ?? 0);
    const tasks = Array.from({ length: count }, () => bucket.waiting?.pop() as ActiveJob);
    this.waiting -= count;
    if (bucket.waiting?.length) this.#watch(bucket, now);
    for (const task of tasks) this.#hooks.ready(task);
  }

  #sweep(): void {
    const now = this.#clock.now();
    for (const [key, bucket] of this.#buckets) {
      this.#places(bucket, now);
      const booked = [...(bucket.bookings?.values() ?? [])].some(({ at }) => at > now);
      if (bucket.starts.length === 0 && !bucket.waiting?.length && !booked) this.#buckets.delete(key);
    }
    if (this.#buckets.size > 0) this.#sweeper.fireBy(now + Math.max(this.#per, 1000));
  }
}
