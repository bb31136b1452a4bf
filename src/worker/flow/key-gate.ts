import TinyQueue from 'tinyqueue';
import { byUrgency, type Task } from '../task.ts';

interface Line {
  owner: Task;
  waiting: TinyQueue<Task> | undefined;
}

/**
 * Lets one task of each key through at a time, by priority and then in order of arrival.
 * A key belongs to its queue, whatever the job's name. One that is not in use takes no memory.
 */
export class KeyGate {
  waiting = 0;
  readonly #lines = new Map<string, Line>();

  /** Whether the task has its key, or needs none. If not, `release` returns it when its turn comes. */
  acquire(task: Task): boolean {
    if (task.key === undefined) return true;
    const line = this.#lines.get(task.key);
    if (!line) {
      this.#lines.set(task.key, { owner: task, waiting: undefined });
      return true;
    }
    line.waiting ??= new TinyQueue([], byUrgency);
    line.waiting.push(task);
    this.waiting++;
    return false;
  }

  release(task: Task): Task | undefined {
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

  drain(): Task[] {
    this.waiting = 0;
    return [...this.#lines.values()].flatMap((line) => {
      const tasks = line.waiting?.data ?? [];
      line.waiting = undefined;
      return tasks;
    });
  }
}
