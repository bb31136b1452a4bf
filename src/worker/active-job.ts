import type { Delivery } from '../contract/index.ts';
import type { RetryPolicy } from '../definitions/retry.ts';
import type { Reading } from '../formats/format.ts';
import { inCleanContext } from '../util/clean-context.ts';
import { isFatal, messageWithCauses } from '../util/errors.ts';
import { LinkedNode } from '../util/linked-set.ts';
import type { Recorded } from './context.ts';
import type { Handler } from './handler.ts';

/** How a run ended, if not in success. */
export type Outcome =
  | { readonly kind: 'retry'; readonly reason: string; readonly error: unknown; readonly delay: number | undefined }
  | { readonly kind: 'defer'; readonly reason: string; readonly delay: number; readonly pause: boolean }
  | { readonly kind: 'fail'; readonly reason: string; readonly error: unknown }
  | { readonly kind: 'drop'; readonly reason: string };

const RECORDED = Object.freeze({}) as Recorded;

/** A delivery that has been read and has a handler, from then until it is settled. */
export class ActiveJob extends LinkedNode {
  /** Its place in the order that the lane admitted its tasks in. */
  arrival = 0;
  readonly delivery: Delivery;
  readonly reading: Reading;
  readonly handler: Handler;
  readonly payload: unknown;
  retry: RetryPolicy;
  key: string | undefined;
  rateKey = '';
  /** On the first task of a batch: all of its tasks, this one included. */
  batch: ActiveJob[] | undefined;
  /** On the monotonic clock. */
  startedAt = 0;
  outcome: Outcome | undefined;
  result: unknown;
  #controller: AbortController | undefined;

  constructor(delivery: Delivery, reading: Reading, handler: Handler, payload: unknown) {
    super();
    this.delivery = delivery;
    this.reading = reading;
    this.handler = handler;
    this.payload = payload;
    this.retry = handler.retry;
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  abort(reason: Error): void {
    this.#controller ??= new AbortController();
    inCleanContext(() => this.#controller?.abort(reason));
  }

  record(outcome: Outcome): Recorded {
    this.outcome ??= outcome;
    return RECORDED;
  }

  recordError(error: unknown): void {
    const reason = messageWithCauses(error);
    this.record(isFatal(error) ? { kind: 'fail', reason, error } : { kind: 'retry', reason, error, delay: undefined });
  }
}

/** Higher priority first, and then first come, first served. */
export function byPriority(a: ActiveJob, b: ActiveJob): number {
  return b.reading.priority - a.reading.priority || a.arrival - b.arrival;
}

export function membersOf(task: ActiveJob): readonly ActiveJob[] {
  return task.batch ?? [task];
}
