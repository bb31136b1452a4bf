import TinyQueue from 'tinyqueue';
import { type ActiveJob, byPriority } from '../active-job.ts';

interface Waiters {
  owner: ActiveJob;
  waiting: TinyQueue<ActiveJob> | undefined;
}

/**
 * Lets one task of each key through at a time, by priority and then in order of arrival.
 * A key belongs to its queue, whatever the job's name. One that is not in use takes no memory.
 */
export class KeyLock {
  waiting = 0;
  readonly #lines = new Map<string, Waiters>();

  /** Whether the task has its key, or needs none. If not, `release` returns it when its turn comes. */
  acquire(task: ActiveJob): boolean {
    if (task.key === undefined) return true;
    const line = this.#lines.get(task.key);
    if (!line) {
      this.#lines.set(task.key, { owner: task, waiting: undefined });
      return true;
    }
    line.waiting ??= new TinyQueue([], byPriority);
    line.waiting.push(task);
    this.waiting++;
    return false;
  }

  release(task: ActiveJob): ActiveJob | undefined {
    if (task.key === undefined) return undefined;
    const line = this.#lines.get(task.key);
    if (line?.owner !== task) return undefined;
    const next = line.waiting?.pop();
    if (next) {
      line.owner = next;
      this.waiting--;
    } else this.#lines.delete(task.key);
    return next;
  }

  drain(): ActiveJob[] {
    this.waiting = 0;
    return [...this.#lines.values()].flatMap((line) => {
      const tasks = line.waiting?.data ?? [];
      line.waiting = undefined;
      return tasks;
    });
  }
}
