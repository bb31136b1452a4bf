import type { Delivery, Settlement, Subscription, Transition } from '../backends/backend.ts';
import { isPermanent } from '../backends/errors.ts';
import type { Attempt } from '../backends/features.ts';
import { MAX_REASON_LENGTH, MAX_STACK_LENGTH } from '../formats/dead-letter.ts';
import { noop, oncePerTick, type Resolvers, withResolvers } from '../util/async.ts';
import { DeadlineTimer, monotonicClock } from '../util/clock.ts';
import { codeOf, stackOf } from '../util/errors.ts';
import { PROCESS_NAME } from '../util/process-name.ts';
import { truncate } from '../util/text.ts';
import { sleep } from '../util/timers.ts';
import type { ActiveJob } from './active-job.ts';

const RETRY_AFTER_MS = 500;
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

  /**
   * Stores a job's next state, and tries again for as long as that takes. If the worker stops first, the job goes back
   * to its queue as it was. If the backend can never hold the job, this sets `job.refusal`.
   */
  complete(job: ActiveJob, transition: Transition): Promise<unknown> {
    const keep = job.handler ? job.handler.definition.keep : job.queue.keep;
    const attempt = job.worker.backend.records && attemptOf(job);
    return this.#add({ job, delivery: job.delivery, transition, attempt, progress: job.progress, keep });
  }

  /** Stores the progress and count of crashes of a job that the worker keeps. It resolves with false if the claim is lost. */
  async update(job: ActiveJob): Promise<boolean> {
    const { delivery, progress, crashes, isCounted } = job;
    const lost = await this.#add({
      job,
      delivery,
      transition: { to: 'running', crashes: crashes + Number(isCounted) },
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
    const again: JobSettlement[] = [];
    for (const settlement of batch) {
      const { job, delivery, transition } = settlement;
      if (failed.has(delivery)) {
        if (shouldRetry(settlement, failed.get(delivery))) again.push(settlement);
      } else if (transition.to !== 'running' && !lost.has(delivery)) job.worker.events.settled(job, transition);
    }
    if (again[0]) {
      await sleep(RETRY_AFTER_MS, undefined, { signal: again[0].job.worker.shutdownSignal }).catch(noop);
      await this.#store(again);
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

function shouldRetry({ job, transition }: JobSettlement, error: unknown): boolean {
  if (transition.to === 'held' && isPermanent(error)) {
    job.refusal = error;
    return false;
  }
  job.worker.events.problem("A job's next state could not be stored, so the worker keeps the job", error);
  // An update that was sent again could overtake a later one.
  return transition.to !== 'running' && !job.worker.shutdownSignal.aborted && codeOf(error) !== 'closed';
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
