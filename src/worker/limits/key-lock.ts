import TinyQueue from 'tinyqueue';
import { type ActiveJob, byPriority } from '../active-job.ts';

interface Waiters {
  owner: ActiveJob;
  jobs: TinyQueue<ActiveJob> | undefined;
}

/**
 * Lets one job of each key go ahead at a time, by priority and then in order of arrival.
 * A key belongs to its queue, whatever the job's name. One that is not in use takes no memory.
 */
export class KeyLock {
  /** How many jobs wait for their key. */
  waiting = 0;
  readonly #keys = new Map<string, Waiters>();

  /** Whether the job has its key, or needs none. If not, `release` returns it when its turn comes. */
  acquire(job: ActiveJob): boolean {
    if (job.key === undefined) return true;
    const waiters = this.#keys.get(job.key);
    if (!waiters) {
      this.#keys.set(job.key, { owner: job, jobs: undefined });
      return true;
    }
    waiters.jobs ??= new TinyQueue([], byPriority);
    waiters.jobs.push(job);
    this.waiting++;
    return false;
  }

  /** If the job has its key, this passes the key to the next job that still waits, and returns that one. */
  release(job: ActiveJob): ActiveJob | undefined {
    const waiters = job.key === undefined ? undefined : this.#keys.get(job.key);
    if (waiters?.owner !== job) return undefined;
    for (let next = waiters.jobs?.pop(); next; next = waiters.jobs?.pop()) {
      this.waiting--;
      if (next.outcome) continue;
      waiters.owner = next;
      return next;
    }
    this.#keys.delete(job.key as string);
    return undefined;
  }

  /** Forgets the waiting jobs. Each key stays with its owner. */
  clear(): void {
    this.waiting = 0;
    for (const waiters of this.#keys.values()) waiters.jobs = undefined;
  }
}
