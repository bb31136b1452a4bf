import { performance } from 'node:perf_hooks';
import type { Transition } from '../backends/backend.ts';
import type { DeadLetter } from '../formats/dead-letter.ts';
import { REFUSED_SINCE } from '../formats/headers.ts';
import { isThenable } from '../util/async.ts';
import { inCleanContext } from '../util/clean-context.ts';
import { errorMessage, messageWithCauses } from '../util/errors.ts';
import { oneOf, parseValue } from '../util/options.ts';
import { truncate } from '../util/text.ts';
import type { ActiveJob } from './active-job.ts';
import type { JobEvent, Listener, RunEvent, WorkerEvents } from './events.ts';
import type { Logger } from './logger.ts';

const eventName = oneOf('started', 'done', 'retried', 'deferred', 'dropped', 'dead', 'problem');

/** A problem that repeats, as one does for every job during an outage, is told this often. */
const REPEAT_AFTER_MS = 5000;

function jobEvent({ record: { id, name, attempt }, queue, payload }: ActiveJob): JobEvent {
  return { id, name, queue: queue.name, attempt, payload };
}

function runEvent(job: ActiveJob): RunEvent {
  return { ...jobEvent(job), duration: job.duration };
}

/**
 * Tells what a worker does, to its log and its listeners. Nothing is built unless someone takes it, and nothing that
 * they do can change a job's outcome.
 */
export class EventEmitter {
  readonly #logger: Logger | undefined;
  readonly #listeners: { [Name in keyof WorkerEvents]?: Listener<Name>[] } = {};
  #lastProblem = { message: '', at: 0 };

  constructor(logger: Logger | undefined) {
    this.#logger = logger;
  }

  on<Name extends keyof WorkerEvents>(name: Name, listener: Listener<Name>): () => void {
    parseValue('The event name', name, eventName);
    const all = this.#listeners as { [Key in Name]?: Listener<Name>[] };
    all[name] = [...(all[name] ?? []), listener];
    return () => {
      const others = all[name]?.filter((other) => other !== listener);
      all[name] = others?.length ? others : undefined;
    };
  }

  started(job: ActiveJob): void {
    if (!this.#listeners.started) return;
    const dueAt = job.record.dueAt || job.record.enqueuedAt;
    this.#emit('started', { ...jobEvent(job), waited: Math.max(0, job.worker.clock.now() - dueAt) });
  }

  /** Call this only once the backend has stored the transition. */
  settled(job: ActiveJob, transition: Transition): undefined {
    const { outcome, deadLetter } = job;
    if (transition.to === 'ready' || !outcome) return;
    if (deadLetter) return this.#dead(job, deadLetter);
    const listeners = this.#listeners;
    if (outcome.kind === 'success') {
      if (listeners.done) this.#emit('done', runEvent(job));
    } else if (outcome.kind === 'retry' && transition.to === 'held') {
      const { reason, error } = outcome;
      const delay = transition.job.dueAt - job.decidedAt;
      this.#log(
        'warn',
        job,
        `failed attempt ${job.record.attempt} of ${job.retry.maxAttempts} and is held for at least ${delay} ms`,
        reason,
      );
      if (listeners.retried) this.#emit('retried', { ...runEvent(job), reason, error, delay });
    } else if (outcome.kind === 'defer') {
      const { reason, delay } = outcome;
      this.#log('info', job, `is deferred for ${delay} ms`, reason);
      if (listeners.deferred) this.#emit('deferred', { ...runEvent(job), reason, delay });
    } else if (outcome.kind === 'drop') {
      this.#log('warn', job, 'was dropped', outcome.reason);
      if (listeners.dropped) this.#emit('dropped', { ...runEvent(job), reason: outcome.reason });
    } else if (outcome.kind === 'refuse' && !(REFUSED_SINCE in job.record.headers)) {
      this.#log(
        'warn',
        job,
        `waits up to ${job.worker.rolloutGrace} ms for a newer worker (rolloutGrace)`,
        outcome.reason,
      );
    }
  }

  isolated(job: ActiveJob, maxAtOnce: number): void {
    const rule = maxAtOnce === 1 ? 'it runs with no other such job' : `at most ${maxAtOnce} such jobs run at once`;
    this.#log('warn', job, `was running in ${job.crashes} crashes of a worker`, rule);
  }

  problem(what: string, cause: unknown): void {
    const message = `${what}: ${truncate(messageWithCauses(cause), 1000)}`;
    const at = performance.now();
    if (message === this.#lastProblem.message && at - this.#lastProblem.at < REPEAT_AFTER_MS) return;
    this.#lastProblem = { message, at };
    this.#write('error', { err: cause }, message);
    this.#emit('problem', new Error(message, { cause }));
  }

  #dead(job: ActiveJob, letter: DeadLetter): undefined {
    const { cause, reason } = letter;
    if (job.handler?.deadLetter !== 'drop') this.#log('error', job, `is a dead letter (${cause})`, reason);
    else this.#log('warn', job, `is dead (${cause}) and was dropped, as deadLetter is 'drop'`, reason);
    if (this.#listeners.dead) this.#emit('dead', { ...letter, duration: job.duration });
  }

  #log(level: keyof Logger, job: ActiveJob, what: string, reason: string): void {
    if (!this.#logger) return;
    const { id, name, queue, attempt } = jobEvent(job);
    this.#write(
      level,
      { id, job: name, queue, attempt, err: job.error },
      `${name} ${id} on ${queue} ${what}: ${truncate(reason, 1000)}`,
    );
  }

  #write(level: keyof Logger, fields: Record<string, unknown>, message: string): void {
    try {
      inCleanContext(() => this.#logger?.[level](fields, message));
    } catch {
      // A broken logger leaves nowhere to say so.
    }
  }

  #emit<Name extends keyof WorkerEvents>(name: Name, event: WorkerEvents[Name]): void {
    const failed = (err: unknown): void =>
      this.#write('error', { err }, `A ${name} listener failed: ${errorMessage(err)}`);
    for (const listener of this.#listeners[name] ?? []) {
      try {
        const result = inCleanContext(() => listener(event));
        if (isThenable(result)) result.then(undefined, failed);
      } catch (error) {
        failed(error);
      }
    }
  }
}
