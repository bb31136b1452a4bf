import { type Clock, DeadlineTimer } from '../../util/clock.ts';
import type { ActiveJob } from '../active-job.ts';
import type { Run } from '../run.ts';

/** Gathers jobs until there are `size` of them or the first has waited for `wait` milliseconds. */
export class Batcher {
  readonly #size: number;
  readonly #wait: number;
  readonly #timer: DeadlineTimer;
  readonly #closed: (jobs: ActiveJob[]) => Run;
  #lastRun: Run | undefined;
  #jobs: ActiveJob[] = [];

  constructor(size: number, wait: number, clock: Clock, closed: (jobs: ActiveJob[]) => Run) {
    this.#size = size;
    this.#wait = wait;
    this.#closed = closed;
    this.#timer = new DeadlineTimer(clock, () => this.close());
  }

  add(job: ActiveJob): void {
    if (this.#jobs.length === 0 && this.#lastRun?.tryAdd(job, this.#size)) return;
    if (this.#jobs.push(job) >= this.#size) this.close();
    else this.#timer.fireWithin(this.#wait);
  }

  /** Ends the current batch, without the jobs that have got an outcome while they waited. */
  close(): void {
    const jobs = this.#jobs.filter((job) => !job.outcome);
    this.#jobs = [];
    this.#timer.clear();
    const run = jobs.length > 0 ? this.#closed(jobs) : undefined;
    this.#lastRun = run?.hasSlot || jobs.length === this.#size ? undefined : run;
  }
}
