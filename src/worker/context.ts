import type { Headers } from '../contract/index.ts';
import { errorMessage } from '../util/errors.ts';
import * as opt from '../util/options.ts';
import type { ActiveJob } from './active-job.ts';

declare const recorded: unique symbol;

/** What the `ctx` calls return. The call itself records the outcome; returning it only ends the handler. */
export interface Recorded {
  readonly [recorded]: true;
}

export interface DeferOptions {
  /** Also rests this handler in this worker for the delay, so that the backlog waits and this job runs first. */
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
  /** Aborts when the handler times out, or is still running at the end of `shutdownTimeout`. */
  readonly signal: AbortSignal;
  /** What has been recorded so far, for middleware to see. A throw is recorded after the middleware has ended. */
  readonly outcome: { readonly kind: 'retry' | 'defer' | 'fail' | 'drop'; readonly reason: string } | undefined;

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

/** Everything that takes an allocation is a getter, so a handler pays only for what it uses. */
export class TaskContext implements Context {
  readonly id: string;
  readonly name: string;
  readonly queue: string;
  readonly attempt: number;
  readonly maxAttempts: number;
  readonly isLastAttempt: boolean;
  readonly deferrals: number;
  readonly priority: number;
  readonly correlationId: string | undefined;
  readonly #task: ActiveJob;

  constructor(task: ActiveJob) {
    const { reading, retry, handler } = task;
    this.id = reading.id;
    this.name = reading.name;
    this.queue = handler.definition.queue.name;
    this.attempt = reading.attempt;
    this.maxAttempts = retry.maxAttempts;
    this.isLastAttempt = reading.attempt >= retry.maxAttempts;
    this.deferrals = reading.deferrals;
    this.priority = reading.priority;
    this.correlationId = reading.correlationId;
    this.#task = task;
  }

  get enqueuedAt(): Date {
    return new Date(this.#task.reading.enqueuedAt);
  }

  get headers(): Headers {
    return Object.freeze(this.#task.delivery.packet.headers);
  }

  get signal(): AbortSignal {
    return this.#task.signal;
  }

  get outcome(): Context['outcome'] {
    return this.#task.outcome;
  }

  get retry(): Context['retry'] {
    return (reason) => this.#retry(undefined, reason);
  }

  get retryAfter(): Context['retryAfter'] {
    return (delay, reason) => this.#retry(opt.parseValue('ctx.retryAfter: delay', delay, opt.delay), reason);
  }

  get defer(): Context['defer'] {
    return (delay, reason = 'deferred by the handler', options) =>
      this.#task.record({
        kind: 'defer',
        delay: opt.parseValue('ctx.defer: delay', delay, opt.delay),
        reason: errorMessage(reason),
        pause: opt.parseOptions('ctx.defer', options, { pause: opt.flag }).pause ?? false,
      });
  }

  get fail(): Context['fail'] {
    return (reason) => this.#task.record({ kind: 'fail', reason: errorMessage(reason), error: undefined });
  }

  get drop(): Context['drop'] {
    return (reason) => this.#task.record({ kind: 'drop', reason: errorMessage(reason) });
  }

  #retry(delay: number | undefined, reason = 'the handler asked for a retry'): Recorded {
    return this.#task.record({ kind: 'retry', delay, reason: errorMessage(reason), error: undefined });
  }
}
