import { performance } from 'node:perf_hooks';
import type { DeadLetter } from '../formats/dead-letter.ts';
import { isThenable } from '../util/async.ts';
import { inCleanContext } from '../util/clean-context.ts';
import type { Clock } from '../util/clock.ts';
import { errorMessage, messageWithCauses } from '../util/errors.ts';
import { oneOf, parseValue } from '../util/options.ts';
import { truncate } from '../util/text.ts';
import type { ActiveJob } from './active-job.ts';
import type { JobEvent, Listener, RunEvent, WorkerEvents } from './events.ts';
import type { Logger } from './logger.ts';

const eventName = oneOf('started', 'done', 'retried', 'deferred', 'dropped', 'dead', 'problem');

/** A problem that repeats, as one does for every job during an outage, is told this often. */
const REPEAT_AFTER = 5000;

function jobEvent({ reading: { id, name, attempt }, handler, payload }: ActiveJob): JobEvent {
  return { id, name, queue: handler.definition.queue.name, attempt, payload };
}

function runEvent(task: ActiveJob, duration: number): RunEvent {
  return { ...jobEvent(task), duration };
}

/**
 * The one set of points where a worker tells what it does, to its log and its listeners.
 * Nothing is built unless someone takes it, and nothing that they do can change a job's outcome.
 */
export class Reporter {
  readonly #logger: Logger | undefined;
  readonly #clock: Clock;
  readonly #listeners: { [Name in keyof WorkerEvents]?: Listener<Name>[] } = {};
  #lastProblem = { message: '', at: 0 };

  constructor(logger: Logger | undefined, clock: Clock) {
    this.#logger = logger;
    this.#clock = clock;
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

  started(task: ActiveJob): void {
    if (!this.#listeners.started) return;
    const dueAt = task.delivery.packet.dueAt || task.reading.enqueuedAt;
    this.#emit('started', { ...jobEvent(task), waited: Math.max(0, this.#clock.now() - dueAt) });
  }

  done(task: ActiveJob, duration: number): void {
    if (this.#listeners.done) this.#emit('done', runEvent(task, duration));
  }

  retried(task: ActiveJob, duration: number, reason: string, error: unknown, delay: number): void {
    if (this.#logger) {
      const attempts = `attempt ${task.reading.attempt} of ${task.retry.maxAttempts}`;
      this.#log('warn', jobEvent(task), `failed ${attempts} and is held for at least ${delay} ms`, reason, error);
    }
    if (this.#listeners.retried) this.#emit('retried', { ...runEvent(task, duration), reason, error, delay });
  }

  deferred(task: ActiveJob, duration: number, reason: string, delay: number): void {
    if (this.#logger) this.#log('info', jobEvent(task), `is deferred for ${delay} ms`, reason);
    if (this.#listeners.deferred) this.#emit('deferred', { ...runEvent(task, duration), reason, delay });
  }

  dropped(task: ActiveJob, duration: number, reason: string): void {
    this.#log('warn', jobEvent(task), 'was dropped', reason);
    if (this.#listeners.dropped) this.#emit('dropped', { ...runEvent(task, duration), reason });
  }

  dead(letter: DeadLetter, duration: number, error: unknown, kept: boolean): void {
    if (kept) this.#log('error', letter, `is a dead letter (${letter.cause})`, letter.reason, error);
    else
      this.#log(
        'warn',
        letter,
        `is dead (${letter.cause}) and was dropped, as deadLetter is 'drop'`,
        letter.reason,
        error,
      );
    if (this.#listeners.dead) this.#emit('dead', { ...letter, duration });
  }

  problem(what: string, cause: unknown): void {
    const message = `${what}: ${truncate(messageWithCauses(cause), 1000)}`;
    const at = performance.now();
    if (message === this.#lastProblem.message && at - this.#lastProblem.at < REPEAT_AFTER) return;
    this.#lastProblem = { message, at };
    this.#write('error', { err: cause }, message);
    this.#emit('problem', new Error(message, { cause }));
  }

  #log(level: keyof Logger, { id, name, queue, attempt }: JobEvent, what: string, reason: string, err?: unknown): void {
    this.#write(
      level,
      { id, job: name, queue, attempt, err },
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
