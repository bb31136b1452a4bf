import { DEFAULT_KEEP_MS } from '../../definitions/queue.ts';
import type { Clock } from '../../util/clock.ts';
import { nextTurn } from '../../util/timers.ts';
import type { FoundRow, JobStore } from './job-store.ts';

/** Of a queue's finished jobs whose `keep` is the default, only this many of the newest stay. */
const MAX_KEPT_BY_DEFAULT = 10_000;

/** A busy queue is pruned each time that this many of its jobs have finished, so that the steps stay small. */
const PRUNE_EVERY_JOBS = 4000;

/** A record that has had its time is not shown any more, whether or not a worker has deleted it yet. */
export function hasExpired({ state, endedAt, keep = DEFAULT_KEEP_MS }: FoundRow, now: number): boolean {
  return state !== 'dead' && endedAt !== undefined && endedAt + keep <= now;
}

/** Deletes the records of finished jobs, a few thousand at a time, beside a worker's other work. */
export class Pruner {
  readonly #store: JobStore;
  readonly #clock: Clock;
  readonly #onError: (error: unknown) => void;
  /** For each queue, how many jobs have finished since it was last pruned. */
  readonly #finished = new Map<string, number>();
  readonly #due = new Set<string>();
  #running: Promise<void> | undefined;
  #closed = false;

  constructor(store: JobStore, clock: Clock, onError: (error: unknown) => void) {
    this.#store = store;
    this.#clock = clock;
    this.#onError = onError;
  }

  jobFinished(queue: string): void {
    const count = (this.#finished.get(queue) ?? 0) + 1;
    this.#finished.set(queue, count);
    if (count >= PRUNE_EVERY_JOBS) this.prune([queue]);
  }

  /** By default it takes the queues in which this worker has finished jobs. */
  prune(queues: readonly string[] = [...this.#finished.keys()]): void {
    for (const queue of queues) {
      this.#finished.delete(queue);
      this.#due.add(queue);
    }
    if (this.#due.size > 0 && !this.#closed) this.#running ??= this.#run();
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#running;
  }

  async #run(): Promise<void> {
    for (const queue of this.#due) {
      await nextTurn();
      if (this.#closed) break;
      this.#due.delete(queue);
      const rule = { now: this.#clock.now(), defaultKeep: DEFAULT_KEEP_MS, maxKeptByDefault: MAX_KEPT_BY_DEFAULT };
      // A queue that has more goes to the back, and this loop reaches it again.
      if (await this.#store.prune(queue, rule).catch(this.#onError)) this.#due.add(queue);
    }
    this.#running = undefined;
  }
}
