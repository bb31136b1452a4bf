import type { Delivery } from '../backends/backend.ts';
import type { JobRecord } from '../definitions/job-record.ts';
import type { Queue } from '../definitions/queue.ts';
import { DEFAULT_RETRY, type RetryPolicy } from '../definitions/retry.ts';
import type { DeadLetter } from '../formats/dead-letter.ts';
import { inCleanContext } from '../util/clean-context.ts';
import { isFatal, messageWithCauses } from '../util/errors.ts';
import type { RunningWorker } from './config.ts';
import type { Handler } from './handler.ts';
import { HAND_BACK, type Outcome } from './next-state.ts';
import type { Run } from './run.ts';

/** A queue with the worker's handlers for it, by the names of their jobs. */
export interface HandledQueue {
  readonly queue: Queue;
  readonly handlers: ReadonlyMap<string, Handler>;
}

/**
 * A job that the worker holds, from its delivery until its next state is stored.
 *
 *   decoding ──▶ waiting ──▶ starting ──▶ running ──▶ completing
 *       └───────────┴───────────┴── gets an outcome ──────▲
 */
export class ActiveJob {
  state: 'decoding' | 'waiting' | 'starting' | 'running' | 'completing' = 'decoding';
  readonly worker: RunningWorker;
  readonly queue: Queue;
  readonly handlers: HandledQueue['handlers'];
  readonly delivery: Delivery;
  /** Its place in the order of this queue's deliveries. */
  readonly arrival: number;
  /** On the monotonic clock, as is `startedAt`. */
  readonly receivedAt: number;
  record: JobRecord;

  // These are set by decoding.
  handler: Handler | undefined;
  payload: unknown;
  retry: RetryPolicy = DEFAULT_RETRY;
  key: string | undefined;
  rateKey = '';

  run: Run | undefined;
  /** A suspect's count of crashes is raised in the backend, in case the process dies now. */
  hasRaisedCrashCount = false;
  /** 0 if the handler has not started. */
  startedAt = 0;
  duration = 0;
  /** What the handler returned. */
  returned: unknown;
  /** The latest value of `ctx.progress`, as JSON. */
  progress: string | undefined;

  /** `forward` is for a job that only waits here on its way to another queue. */
  outcome: Outcome | { readonly kind: 'forward' } | undefined;
  /** When its next state was worked out, in milliseconds since the epoch. */
  decidedAt = 0;
  /** The backend's error, if the last try at storing that state has failed. */
  storeError: unknown;
  /** Set if the job has died, wherever its dead letter goes. */
  deadLetter: DeadLetter | undefined;

  #controller: AbortController | undefined;
  #wake: (() => void) | undefined;

  constructor(
    worker: RunningWorker,
    { queue, handlers }: HandledQueue,
    delivery: Delivery,
    arrival: number,
    receivedAt: number,
  ) {
    this.worker = worker;
    this.queue = queue;
    this.handlers = handlers;
    this.delivery = delivery;
    this.record = delivery.job;
    this.arrival = arrival;
    this.receivedAt = receivedAt;
  }

  get crashes(): number {
    return this.delivery.crashes;
  }

  /** What was thrown, if that is how the job failed. */
  get error(): unknown {
    return this.outcome && 'error' in this.outcome ? this.outcome.error : undefined;
  }

  /** Does nothing if the job has an outcome already, so the first one that a handler records stands. */
  setOutcome(outcome: NonNullable<ActiveJob['outcome']>): void {
    this.outcome ??= outcome;
  }

  recordError(error: unknown): void {
    const reason = messageWithCauses(error);
    this.setOutcome(
      isFatal(error)
        ? { kind: 'fail', cause: 'fatal', reason, error }
        : { kind: 'retry', reason, error, delay: undefined },
    );
  }

  /** A broken backoff function must not cost the job its retry. */
  backoff(attempt: number, error: unknown): number {
    try {
      return this.retry.backoff(attempt, error);
    } catch (failure) {
      this.worker.events.problem(`The backoff of ${this.record.name} failed, so the default is used`, failure);
      return DEFAULT_RETRY.backoff(attempt, error);
    }
  }

  /** What `processJob` awaits while the job waits for something. It resolves at the next `wake`. */
  suspend(): Promise<void> {
    return new Promise((resolve) => {
      this.#wake = resolve;
    });
  }

  wake(): void {
    this.#wake?.();
    this.#wake = undefined;
  }

  /** Like `suspend`, but it also wakes when `work` resolves. */
  waitFor(work: Promise<unknown>): Promise<void> {
    void work.then(() => this.wake());
    return this.suspend();
  }

  /** Ends the current wait with an outcome. */
  interrupt(outcome: Outcome): void {
    this.setOutcome(outcome);
    this.wake();
  }

  /** Hands the job back, whatever has been recorded. A running handler is asked to end, and is waited for. */
  giveUp(reason: Error): void {
    if (this.state === 'completing') return;
    this.outcome = HAND_BACK;
    if (this.state === 'running') this.abort(reason);
    else this.wake();
  }

  /** Drops a job that has passed its queue's `messageTtl`, or will have after `delay` more milliseconds. */
  dropIfExpired(delay = 0): boolean {
    const { messageTtl } = this.queue;
    if (messageTtl === undefined || this.outcome || this.worker.backend.traits.enforcesTtl) return false;
    if (this.worker.clock.now() + delay - this.record.dueAt <= messageTtl) return false;
    this.interrupt({ kind: 'drop', reason: `it could not start within the queue's messageTtl of ${messageTtl} ms` });
    return true;
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  abort(reason: Error): void {
    this.#controller ??= new AbortController();
    inCleanContext(() => this.#controller?.abort(reason));
  }
}

/** Higher priority first, and then first come, first served. */
export function byPriority(a: ActiveJob, b: ActiveJob): number {
  return b.record.priority - a.record.priority || a.arrival - b.arrival;
}
