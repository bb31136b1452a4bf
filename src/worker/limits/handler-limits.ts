import type { Clock } from '../../util/clock.ts';
import type { ActiveJob } from '../active-job.ts';
import type { Handler } from '../handler.ts';
import { Batcher } from './batcher.ts';
import { RateLimiter, type ThrottleHooks } from './rate-limiter.ts';

/** How long a rest goes on past its time for a deferred job that has not come back, as another worker may have it. */
const REST_GRACE = 250;

/**
 * The gates of one handler, in the order that a task meets them: its batch, and, once it has a slot in
 * sight, the rate limit. A gate that the handler does not use does not exist.
 */
export class HandlerLimits {
  readonly #clock: Clock;
  readonly #hooks: ThrottleHooks;
  readonly #batcher: Batcher | undefined;
  /** Whether jobs that could start may be queued behind those that the throttle keeps waiting. */
  readonly #shared: boolean;
  #throttle: RateLimiter | undefined;
  #rest: { readonly id: string; readonly until: number } | undefined;

  constructor(handler: Handler, aloneInQueue: boolean, clock: Clock, hooks: ThrottleHooks) {
    const { key, batch, rateLimit } = handler;
    this.#clock = clock;
    this.#shared = !aloneInQueue || rateLimit?.key !== undefined;
    // A trip through the backend would cost a keyed job its place in line, and a request its answer.
    const worthMoving = (): boolean =>
      this.#shared || (hooks.fixedWindow && this.#rest !== undefined && clock.now() < this.#rest.until + REST_GRACE);
    const movable = (task: ActiveJob): boolean => worthMoving() && !key && !batch && !task.delivery.answer;
    this.#hooks = { ...hooks, postpone: (task, dueAt) => movable(task) && hooks.postpone(task, dueAt) };
    this.#batcher = batch && new Batcher(batch, clock, hooks.ready);
    this.#throttle = rateLimit && new RateLimiter(rateLimit, clock, this.#hooks);
  }

  /** How many waiting tasks the lane should read past. */
  get passable(): number {
    return this.#shared ? (this.#throttle?.waiting ?? 0) : 0;
  }

  /** Ends the rest if this is the deferred task that it was waiting for. */
  arrived(task: ActiveJob): void {
    if (this.#rest?.id !== task.reading.id) return;
    this.#rest = undefined;
    this.#throttle?.rest(0);
  }

  /** Takes a task that has its key, or needs none. */
  add(task: ActiveJob): void {
    if (this.#batcher) this.#batcher.add(task);
    else this.#hooks.ready(task);
  }

  mayStart(task: ActiveJob): boolean {
    return this.#throttle?.pass(task) ?? true;
  }

  /** Starts nothing until the deferred task is back, so that it runs first. Returns when the last such task is due. */
  rest(deferred: ActiveJob, until: number): number {
    this.#throttle ??= new RateLimiter(undefined, this.#clock, this.#hooks);
    if (!this.#rest || until >= this.#rest.until) this.#rest = { id: deferred.reading.id, until };
    this.#throttle.rest(this.#rest.until + REST_GRACE);
    return this.#rest.until;
  }

  /** Gives up every waiting task and clears every timer. */
  drain(): ActiveJob[] {
    return [this.#batcher, this.#throttle].flatMap((gate) => gate?.drain() ?? []);
  }
}
