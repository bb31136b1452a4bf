import type { ActiveJob } from '../active-job.ts';
import type { WorkerConfig } from '../config.ts';
import type { Handler } from '../handler.ts';
import { maxSuspectsAtOnce } from '../isolation-lock.ts';
import { Run } from '../run.ts';
import { Batcher } from './batcher.ts';
import { RateLimiter } from './rate-limiter.ts';

/** How long a cooldown goes on past its time for a deferred job that has not come back, as another worker may have it. */
const COOLDOWN_GRACE_MS = 250;

export interface LimitHooks {
  /** A single job or a whole batch is ready to wait for a slot. */
  formed(run: Run): void;
  /** A run that the rate limit kept waiting may try again. */
  retry(run: Run): void;
}

/** The batches, the rate limit and the cooldown of one handler. A handler that uses none of them pays for none. */
export class HandlerLimits {
  readonly #handler: Handler;
  readonly #config: WorkerConfig;
  readonly #hooks: LimitHooks;
  /** By the size of their batches. Jobs that have been in several crashes go in smaller ones. */
  readonly #batchers = new Map<number, Batcher>();
  /** Whether jobs that could start may be queued behind those that the rate limit keeps waiting. */
  readonly #blocksOthers: boolean;
  #rateLimiter: RateLimiter | undefined;
  /** After `ctx.defer(…, { pause: true })`: the deferred job, and when it is due back. */
  #cooldown: { readonly id: string; readonly until: number } | undefined;

  constructor(handler: Handler, aloneInQueue: boolean, config: WorkerConfig, hooks: LimitHooks) {
    this.#handler = handler;
    this.#config = config;
    this.#hooks = hooks;
    this.#blocksOthers = !aloneInQueue || handler.rateLimit?.key !== undefined;
    this.#rateLimiter = handler.rateLimit && this.#createRateLimiter();
  }

  /** How many waiting jobs the worker should read past. */
  get blockedCount(): number {
    return this.#blocksOthers ? (this.#rateLimiter?.waiting ?? 0) : 0;
  }

  /** Ends the cooldown if this is the deferred job that it was waiting for. */
  arrived(job: ActiveJob): void {
    if (this.#cooldown?.id !== job.record.id) return;
    this.#cooldown = undefined;
    this.#rateLimiter?.setCooldown(0);
  }

  /** Takes a job that has its key, or needs none. */
  add(job: ActiveJob): void {
    const { batch } = this.#handler;
    if (batch) this.#batcher(Math.min(batch.size, maxSuspectsAtOnce(job.crashes)), batch.wait).add(job);
    else this.#form([job]);
  }

  tryAcquire(run: Run): boolean {
    return this.#rateLimiter?.tryAcquire(run) ?? true;
  }

  /** Starts nothing until the deferred job is back, so that it runs first. Returns when the last such job is due. */
  coolDown(deferred: ActiveJob, delay: number): number {
    const until = this.#config.steadyClock.now() + delay + this.#config.backend.traits.maxDelayErrorMs;
    if (!this.#cooldown || until >= this.#cooldown.until) this.#cooldown = { id: deferred.record.id, until };
    this.#rateLimiter ??= this.#createRateLimiter();
    this.#rateLimiter.setCooldown(this.#cooldown.until + COOLDOWN_GRACE_MS);
    return this.#cooldown.until;
  }

  closeBatches(): void {
    for (const batcher of this.#batchers.values()) batcher.close();
  }

  /** Call this once every waiting job has got an outcome. It clears every timer. */
  clear(): void {
    this.closeBatches();
    this.#rateLimiter?.clear();
  }

  #form(jobs: ActiveJob[]): Run {
    const run = new Run(this.#handler, jobs);
    this.#hooks.formed(run);
    return run;
  }

  #batcher(size: number, wait: number): Batcher {
    let batcher = this.#batchers.get(size);
    if (!batcher) {
      batcher = new Batcher(size, wait, this.#config.steadyClock, (jobs) => this.#form(jobs));
      this.#batchers.set(size, batcher);
    }
    return batcher;
  }

  #createRateLimiter(): RateLimiter {
    return new RateLimiter(this.#handler.rateLimit, this.#config.steadyClock, {
      retry: this.#hooks.retry,
      reschedule: (run, delay, isLongWait) => this.#shouldReschedule(run, isLongWait) && reschedule(run.first, delay),
    });
  }

  #shouldReschedule({ first }: Run, isLongWait: boolean): boolean {
    // A trip through the backend would cost a keyed job its place in line, and a request its reply.
    if (this.#handler.key || this.#handler.batch || first.delivery.reply) return false;
    // With a fixed prefetch, jobs that wait out a cooldown here would keep the deferred one from being delivered.
    if (this.#config.backend.traits.fixedPrefetch && this.#rateLimiter?.isCoolingDown) return true;
    return isLongWait && this.#blocksOthers;
  }
}

function reschedule(job: ActiveJob, delay: number): true {
  if (!job.dropIfExpired(delay)) job.interrupt({ kind: 'reschedule', delay });
  return true;
}
