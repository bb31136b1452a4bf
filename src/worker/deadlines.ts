import { performance } from 'node:perf_hooks';
import type { ClaimTimeout } from '../backends/backend.ts';
import { DeadlineTimer, monotonicClock } from '../util/clock.ts';
import { FatalError, HoldfastError } from '../util/errors.ts';
import type { ActiveJob } from './active-job.ts';
import type { Handler } from './handler.ts';

/** Where the backend takes jobs back after some time, these are the shares of it that a job may wait and run for. */
const WAIT_SHARE = 1 / 8;
const RUN_SHARE = 3 / 4;

/** Ends the runs of one queue that take too long, and keeps its waiting jobs from reaching the backend's claim timeout. */
export class Deadlines {
  readonly #jobs: Iterable<ActiveJob>;
  readonly #claimTimeout: () => ClaimTimeout | undefined;
  readonly #renewClaims: () => void;
  readonly #runTimer = new DeadlineTimer(monotonicClock, () => this.#checkRuns());
  readonly #waitTimer = new DeadlineTimer(monotonicClock, () => this.#checkWaits());

  constructor(jobs: Iterable<ActiveJob>, claimTimeout: () => ClaimTimeout | undefined, renewClaims: () => void) {
    this.#jobs = jobs;
    this.#claimTimeout = claimTimeout;
    this.#renewClaims = renewClaims;
  }

  delivered(receivedAt: number): void {
    this.#waitTimer.fireBy(receivedAt + this.#longestWait());
  }

  started(job: ActiveJob): void {
    this.#runTimer.fireBy(job.startedAt + Math.min((job.handler as Handler).timeout, this.#longestRun()));
  }

  clear(): void {
    this.#runTimer.clear();
    this.#waitTimer.clear();
  }

  #longestWait(): number {
    return (this.#claimTimeout()?.ms ?? Infinity) * WAIT_SHARE;
  }

  /** No run is cut short on the strength of a default that may not apply. */
  #longestRun(): number {
    const claimTimeout = this.#claimTimeout();
    return claimTimeout?.confirmed ? claimTimeout.ms * RUN_SHARE : Infinity;
  }

  #checkRuns(): void {
    const now = performance.now();
    for (const job of this.#jobs) {
      if (job.state !== 'running') continue;
      const { timeout } = job.handler as Handler;
      if (now < job.startedAt + Math.min(timeout, this.#longestRun())) {
        this.started(job);
        continue;
      }
      const error =
        timeout <= this.#longestRun()
          ? new HoldfastError('timeout', `The handler timed out after ${timeout} ms`)
          : this.#cannotFit();
      job.recordError(error);
      job.abort(error);
      job.wake();
    }
  }

  #cannotFit(): Error {
    const { setting, ms } = this.#claimTimeout() as ClaimTimeout;
    return new FatalError(
      `The handler cannot end within ${setting} of ${ms} ms. Raise that setting and restart the worker, or make the job shorter`,
    );
  }

  #checkWaits(): void {
    for (const job of this.#jobs) {
      if (job.state !== 'waiting' && job.state !== 'decoding') continue;
      // The jobs are in order of delivery, so this one has waited longest.
      if (performance.now() < job.receivedAt + this.#longestWait()) this.delivered(job.receivedAt);
      else this.#renewClaims();
      return;
    }
  }
}
