import { performance } from 'node:perf_hooks';
import type { JobRecords, JobStatus } from '../backends/features.ts';
import type { Definition } from '../definitions/definition.ts';
import type { Limits } from '../definitions/limits.ts';
import { validate } from '../definitions/schema.ts';
import { decodePayload } from '../formats/payload.ts';
import { abortable, type Resolvers, withResolvers, withTimeout } from '../util/async.ts';
import { DeadlineTimer, monotonicClock } from '../util/clock.ts';
import { codeOf, errorMessage, HoldfastError, inspectShort } from '../util/errors.ts';

const LONGEST_PAUSE_MS = 250;
const IDS_PER_QUERY = 500;

interface Waiter {
  readonly queue: string;
  readonly id: string;
  readonly ended: Resolvers<JobStatus>;
}

/**
 * Waits for jobs to end, by asking the backend about all of them at once. It asks often just after a wait has begun,
 * so that a quick job's result is quick too, and then less and less often.
 */
export class ResultPoller {
  readonly #records: JobRecords;
  readonly #waiters = new Set<Waiter>();
  readonly #timer = new DeadlineTimer(monotonicClock, () => void this.#poll());
  #lastWaitBeganAt = 0;
  /** Polling rests until then, so that many waiters take only a small share of the backend's time. */
  #restUntil = 0;
  #polling = false;

  constructor(records: JobRecords) {
    this.#records = records;
  }

  async waitForEnd(queue: string, id: string, timeout: number, signal: AbortSignal | undefined): Promise<JobStatus> {
    const waiter: Waiter = { queue, id, ended: withResolvers() };
    this.#waiters.add(waiter);
    this.#lastWaitBeganAt = performance.now();
    this.#timer.fireBy(this.#restUntil);
    try {
      return await withTimeout(timeout, abortable(waiter.ended.promise, signal), () => {
        throw new HoldfastError(
          'timeout',
          `The job ${inspectShort(id)} did not end within the timeout of ${timeout} ms. It goes on`,
        );
      });
    } finally {
      this.#waiters.delete(waiter);
      if (this.#waiters.size === 0) this.#timer.clear();
    }
  }

  async #poll(): Promise<void> {
    if (this.#polling) return;
    this.#polling = true;
    const start = performance.now();
    const all = [...this.#waiters];
    for (const queue of new Set(all.map((waiter) => waiter.queue))) {
      const waiters = all.filter((waiter) => waiter.queue === queue);
      while (waiters.length > 0) await this.#check(queue, waiters.splice(0, IDS_PER_QUERY));
    }
    this.#polling = false;
    const now = performance.now();
    this.#restUntil = now + 4 * (now - start);
    const pause = Math.min(1 + (now - this.#lastWaitBeganAt) / 8, LONGEST_PAUSE_MS);
    if (this.#waiters.size > 0) this.#timer.fireBy(Math.max(now + pause, this.#restUntil));
  }

  async #check(queue: string, waiters: readonly Waiter[]): Promise<void> {
    try {
      const statuses = await this.#records.statuses(
        queue,
        waiters.map(({ id }) => id),
      );
      for (const { id, ended } of waiters) {
        const status = statuses.get(id);
        if (!status)
          ended.reject(
            new HoldfastError('unknown-job', `There is no job ${inspectShort(id)}, or its record has been pruned`),
          );
        else if (!['ready', 'held', 'running'].includes(status.state)) ended.resolve(status);
      }
    } catch (error) {
      // A backend that is away may be back before the timeout.
      if (codeOf(error) !== 'unavailable') for (const { ended } of waiters) ended.reject(error);
    }
  }
}

/** Gives the result of a job that has ended, as its schema has it, or throws if the job did not succeed. */
export async function readResult(
  definition: Definition,
  id: string,
  { state, reason, result }: JobStatus,
  limits: Limits,
): Promise<unknown> {
  const job = `${definition.name} ${id}`;
  if (state !== 'done')
    throw new HoldfastError('job-failed', `The job ${job} is ${state}${reason === undefined ? '' : `: ${reason}`}`);
  if (!definition.result) return undefined;
  try {
    return await validate(
      definition.result,
      result === undefined ? undefined : decodePayload(result, undefined, limits),
    );
  } catch (cause) {
    throw new HoldfastError('invalid-payload', `The result of ${job} is not valid: ${errorMessage(cause)}`, { cause });
  }
}
