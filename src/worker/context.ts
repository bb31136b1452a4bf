import { recordsOf } from '../backends/errors.ts';
import type { Headers } from '../definitions/job-record.ts';
import type { Limits } from '../definitions/limits.ts';
import { encodePayload } from '../formats/payload.ts';
import { headersOnWire } from '../formats/wire.ts';
import { errorMessage, HoldfastError } from '../util/errors.ts';
import * as opt from '../util/options.ts';
import type { ActiveJob } from './active-job.ts';
import type { Outcome } from './next-state.ts';

declare const recorded: unique symbol;

/** What the `ctx` calls return. The call itself records the outcome; returning it only ends the handler. */
export interface Recorded {
  readonly [recorded]: true;
}

const RECORDED = Object.freeze({}) as Recorded;
const MAX_PROGRESS_BYTES = 64 * 1024;

export interface DeferOptions {
  /** Also pauses this handler in this worker for the delay, so that the backlog waits and this job runs first. */
  pause?: boolean;
}

/** A handler's view of its delivery. The first outcome recorded stands, whatever the handler does afterwards. */
export interface Context {
  readonly id: string;
  readonly name: string;
  readonly queue: string;
  /** From 1. A deferral does not raise it. */
  readonly attempt: number;
  readonly maxAttempts: number;
  readonly isLastAttempt: boolean;
  readonly deferrals: number;
  readonly priority: number;
  readonly enqueuedAt: Date;
  readonly correlationId: string | undefined;
  /** Names are in lower case. */
  readonly headers: Headers;
  /**
   * Aborts when the handler is to give up: at its timeout, at the end of `shutdownTimeout`, when the job is cancelled,
   * and when the worker has lost its claim on the job. What the handler does after that changes nothing.
   */
  readonly signal: AbortSignal;
  /** Aborts when the worker's `stop()` begins, so that a long job can save its place and defer itself. */
  readonly stopping: AbortSignal;
  /** What has been recorded so far, for middleware to see. A throw is recorded after the middleware has ended. */
  readonly outcome: { readonly kind: 'retry' | 'defer' | 'fail' | 'drop'; readonly reason: string } | undefined;

  /** Sets the job's progress to any JSON value of up to 64 KiB. The last one is stored about once a second. Brokers refuse it. */
  readonly progress: (value: unknown) => void;

  /** Tries again after the policy's backoff. Spends an attempt. */
  readonly retry: (reason?: string) => Recorded;
  /** Tries again after `delay`. Spends an attempt. */
  readonly retryAfter: (delay: opt.Duration, reason?: string) => Recorded;
  /** Comes back after `delay`, ahead of the backlog. Spends no attempt. */
  readonly defer: (delay: opt.Duration, reason?: string, options?: DeferOptions) => Recorded;
  /** Makes the job a dead letter now. */
  readonly fail: (reason: string) => Recorded;
  /** Discards the job, and logs that. */
  readonly drop: (reason: string) => Recorded;
}

function encodeProgress(value: unknown, limits: Limits): string {
  try {
    return encodePayload(value, undefined, undefined, { ...limits, payloadBytes: MAX_PROGRESS_BYTES }) as string;
  } catch (cause) {
    const problem = errorMessage(cause)
      .replace(' (limits.payloadBytes)', '')
      .replace(/^payload/, 'the value');
    throw new HoldfastError((cause as HoldfastError).code, `ctx.progress: ${problem}`);
  }
}

/** Everything that takes an allocation is a getter, so a handler pays only for what it uses. */
export class JobContext implements Context {
  readonly id: string;
  readonly name: string;
  readonly queue: string;
  readonly attempt: number;
  readonly maxAttempts: number;
  readonly isLastAttempt: boolean;
  readonly deferrals: number;
  readonly priority: number;
  readonly correlationId: string | undefined;
  readonly #job: ActiveJob;

  constructor(job: ActiveJob) {
    const { record, retry, queue } = job;
    this.id = record.id;
    this.name = record.name;
    this.queue = queue.name;
    this.attempt = record.attempt;
    this.maxAttempts = retry.maxAttempts;
    this.isLastAttempt = record.attempt >= retry.maxAttempts;
    this.deferrals = record.deferrals;
    this.priority = record.priority;
    this.correlationId = record.correlationId;
    this.#job = job;
  }

  get enqueuedAt(): Date {
    return new Date(this.#job.record.enqueuedAt);
  }

  get headers(): Headers {
    return Object.freeze(headersOnWire(this.#job.record, this.#job.queue.format));
  }

  get signal(): AbortSignal {
    return this.#job.signal;
  }

  get stopping(): AbortSignal {
    return this.#job.worker.stopping;
  }

  get outcome(): Context['outcome'] {
    const { outcome } = this.#job;
    return outcome && 'reason' in outcome && outcome.kind !== 'refuse' ? outcome : undefined;
  }

  get progress(): Context['progress'] {
    return (value) => {
      const { backend, limits, completer } = this.#job.worker;
      recordsOf(backend, "store a job's progress");
      completer.setProgress(this.#job, encodeProgress(value, limits));
    };
  }

  get retry(): Context['retry'] {
    return (reason) => this.#retry(undefined, reason);
  }

  get retryAfter(): Context['retryAfter'] {
    return (delay, reason) => this.#retry(opt.parseValue('ctx.retryAfter: delay', delay, opt.delay), reason);
  }

  get defer(): Context['defer'] {
    return (delay, reason = 'deferred by the handler', options) =>
      this.#record({
        kind: 'defer',
        delay: opt.parseValue('ctx.defer: delay', delay, opt.delay),
        reason: errorMessage(reason),
        pause: opt.parseOptions('ctx.defer', options, { pause: opt.flag }).pause ?? false,
      });
  }

  get fail(): Context['fail'] {
    return (reason) => this.#record({ kind: 'fail', cause: 'fatal', reason: errorMessage(reason), error: undefined });
  }

  get drop(): Context['drop'] {
    return (reason) => this.#record({ kind: 'drop', reason: errorMessage(reason) });
  }

  #record(outcome: Outcome): Recorded {
    this.#job.setOutcome(outcome);
    return RECORDED;
  }

  #retry(delay: number | undefined, reason = 'the handler asked for a retry'): Recorded {
    return this.#record({ kind: 'retry', delay, reason: errorMessage(reason), error: undefined });
  }
}
