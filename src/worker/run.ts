import { type Resolvers, withResolvers } from '../util/async.ts';
import { inCleanContext } from '../util/clean-context.ts';
import { type ActiveJob, byPriority } from './active-job.ts';
import type { BatchItem, Handler } from './handler.ts';

/** One call of a handler, for a single job or for a batch. It takes one slot. */
export class Run {
  readonly handler: Handler;
  readonly jobs: ActiveJob[];
  /** The most crashes that one of its jobs has been in. */
  readonly crashes: number = 0;
  /** The job that gives the run its place in line. */
  readonly first: ActiveJob;
  /** How many of its jobs have not been released. */
  unreleased: number;
  hasSlot = false;
  readonly batch: BatchCall | undefined;

  constructor(handler: Handler, jobs: ActiveJob[]) {
    this.handler = handler;
    this.jobs = jobs;
    this.first = jobs[0] as ActiveJob;
    this.unreleased = jobs.length;
    this.batch = handler.batch && new BatchCall(handler, jobs);
    for (const job of jobs) {
      job.run = this;
      this.crashes = Math.max(this.crashes, job.crashes);
    }
  }

  /** False once all its jobs have got an outcome in place of a run, as by a cancel. */
  get isWanted(): boolean {
    return this.jobs.some((job) => !job.outcome);
  }

  /** A batch that still waits for a slot or a rate limit takes more jobs, since each call may be scarce. */
  tryAdd(job: ActiveJob, size: number): boolean {
    if (this.hasSlot || this.jobs.length >= size || this.first.outcome || job.crashes > this.crashes) return false;
    job.run = this;
    this.jobs.push(job);
    this.unreleased++;
    this.batch?.expect(job);
    return true;
  }
}

export function byFirstJob(a: Run, b: Run): number {
  return byPriority(a.first, b.first);
}

/** Each job of a batch goes through the middleware alone. The handler is called once all have joined or left. */
class BatchCall {
  readonly #expected: Set<ActiveJob>;
  readonly #items = new Map<ActiveJob, BatchItem<unknown>>();
  readonly #gathered: Resolvers<void> = withResolvers();
  readonly #call: Promise<void>;

  constructor(handler: Handler, jobs: readonly ActiveJob[]) {
    this.#expected = new Set(jobs);
    const call = async (): Promise<void> => {
      const items = jobs.flatMap((job) => this.#items.get(job) ?? []);
      if (items.length > 0) await (handler.run as (items: BatchItem<unknown>[]) => unknown)(items);
    };
    this.#call = this.#gathered.promise.then(() => inCleanContext(call));
  }

  expect(job: ActiveJob): void {
    this.#expected.add(job);
  }

  /** Settles as the handler does. */
  join(job: ActiveJob, item: BatchItem<unknown>): Promise<void> {
    this.#items.set(job, item);
    this.leave(job);
    return this.#call;
  }

  /** The handler no longer waits for this job to join. */
  leave(job: ActiveJob): void {
    if (this.#expected.delete(job) && this.#expected.size === 0) this.#gathered.resolve();
  }
}
