import type { Delivery, Settlement, Subscription, Transition } from '../backends/backend.ts';
import type { Attempt } from '../backends/features.ts';
import { MAX_REASON_LENGTH, MAX_STACK_LENGTH } from '../formats/dead-letter.ts';
import { oncePerTick, type Resolvers, withResolvers } from '../util/async.ts';
import { DeadlineTimer, monotonicClock } from '../util/clock.ts';
import { stackOf } from '../util/errors.ts';
import { PROCESS_NAME } from '../util/process-name.ts';
import { truncate } from '../util/text.ts';
import type { ActiveJob } from './active-job.ts';

const SAVE_PROGRESS_EVERY_MS = 1000;

type JobSettlement = Settlement & { readonly job: ActiveJob };

/** The one place where a job's next state is stored. It sends those of a tick together, and then emits their events. */
export class Completer {
  /** It is set once the worker has subscribed, before any job is delivered. */
  subscription: Subscription | undefined;
  #batch: JobSettlement[] = [];
  /** It resolves with the deliveries of the batch that were no longer the worker's. */
  #stored: Resolvers<ReadonlySet<Delivery>> = withResolvers();
  readonly #flushSoon = oncePerTick(() => this.#flush());
  readonly #unsavedProgress = new Set<ActiveJob>();
  readonly #progressTimer = new DeadlineTimer(monotonicClock, () => this.#saveProgress());
  #progressSavedAt = -Infinity;

  /** Stores a job's next state. If the backend fails to, this sets `job.storeError`. */
  complete(job: ActiveJob, transition: Transition): Promise<unknown> {
    job.storeError = undefined;
    const keep = job.handler ? job.handler.definition.keep : job.queue.keep;
    const attempt = job.worker.backend.records && attemptOf(job);
    return this.#add({ job, delivery: job.delivery, transition, attempt, progress: job.progress, keep });
  }

  /**
   * Stores the progress and count of crashes of a job that the worker keeps. It resolves with false if the
   * claim is lost. A backend that only fails does not keep the job from running.
   */
  async update(job: ActiveJob): Promise<boolean> {
    const { delivery, progress, crashes, hasRaisedCrashCount } = job;
    const lost = await this.#add({
      job,
      delivery,
      transition: { to: 'running', crashes: crashes + Number(hasRaisedCrashCount) },
      progress,
    });
    return !lost.has(delivery);
  }

  setProgress(job: ActiveJob, json: string): void {
    if (job.state !== 'running') return;
    job.progress = json;
    this.#unsavedProgress.add(job);
    this.#progressTimer.fireBy(this.#progressSavedAt + SAVE_PROGRESS_EVERY_MS);
  }

  close(): void {
    this.#progressTimer.clear();
  }

  #add(settlement: JobSettlement): Promise<ReadonlySet<Delivery>> {
    this.#batch.push(settlement);
    this.#flushSoon();
    return this.#stored.promise;
  }

  #flush(): void {
    void this.#store(this.#batch).then(this.#stored.resolve);
    this.#batch = [];
    this.#stored = withResolvers();
  }

  async #store(batch: readonly JobSettlement[]): Promise<ReadonlySet<Delivery>> {
    const { lost, failed } = await (this.subscription as Subscription).settle(batch);
    for (const { job, delivery, transition } of batch) {
      const error = failed.get(delivery);
      if (transition.to === 'running') {
        if (error) job.worker.events.problem('A running job could not be updated', error);
      } else if (error) job.storeError = error;
      else if (!lost.has(delivery)) job.worker.events.settled(job, transition);
    }
    return lost;
  }

  #saveProgress(): void {
    this.#progressSavedAt = monotonicClock.now();
    // The progress of a job that has ended is stored with its next state.
    for (const job of this.#unsavedProgress) if (job.state === 'running') void this.update(job);
    this.#unsavedProgress.clear();
  }
}

/** Describes the job's run for its record. A run that the worker cut short and handed back is no attempt. */
function attemptOf(job: ActiveJob): Attempt | undefined {
  const { outcome } = job;
  const duration = Math.round(job.duration * 100) / 100;
  const startedAt = Math.round(job.decidedAt - duration);
  if (outcome?.kind === 'success') return { startedAt, duration, worker: PROCESS_NAME, outcome: 'done' };
  if (!outcome || !('reason' in outcome) || outcome.kind === 'refuse') return undefined;
  // An error in a `key` function spends an attempt though the handler has not started.
  if (job.startedAt === 0 && outcome.kind !== 'retry') return undefined;
  const stack = stackOf(job.error);
  return {
    startedAt,
    duration,
    worker: PROCESS_NAME,
    outcome: job.deadLetter ? 'fail' : outcome.kind,
    reason: truncate(outcome.reason, MAX_REASON_LENGTH),
    stack: stack && truncate(stack, MAX_STACK_LENGTH),
  };
}
