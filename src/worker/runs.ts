import { performance } from 'node:perf_hooks';
import { DeadlineTimer, monotonicClock } from '../util/clock.ts';
import { HoldfastError } from '../util/errors.ts';
import { LinkedSet } from '../util/linked-set.ts';
import { type ActiveJob, membersOf } from './active-job.ts';

/** The handler runs that are under way. Each ends once: by itself, at its timeout, or by being abandoned. */
export class Runs {
  readonly #tasks = new LinkedSet<ActiveJob>();
  readonly #timeouts = new DeadlineTimer(monotonicClock, () => this.#timeOut());
  readonly #ended: (task: ActiveJob, duration: number) => void;

  constructor(ended: (task: ActiveJob, duration: number) => void) {
    this.#ended = ended;
  }

  /** How many tasks are in them beyond one each, which only batches have. */
  get extraTasks(): number {
    return this.#tasks.list().reduce((sum, task) => sum + membersOf(task).length - 1, 0);
  }

  begin(task: ActiveJob): void {
    task.startedAt = performance.now();
    this.#tasks.add(task);
    this.#timeouts.fireBy(task.startedAt + task.handler.timeout);
  }

  /** For a run that timed out or was abandoned, this late result changes nothing. */
  readonly end = (task: ActiveJob): void => {
    if (this.#tasks.delete(task)) this.#ended(task, performance.now() - task.startedAt);
  };

  /** Aborts every run, and returns their tasks. */
  abandon(): ActiveJob[] {
    const tasks = this.#tasks.drain();
    const reason = new HoldfastError('closed', 'The worker is stopping');

    this.#timeouts.clear();
    for (const member of tasks.flatMap(membersOf)) member.abort(reason);
    return tasks;
  }

  #timeOut(): void {
    const now = performance.now();
    for (const task of this.#tasks.list()) {
      const deadline = task.startedAt + task.handler.timeout;
      if (deadline > now) {
        this.#timeouts.fireBy(deadline);
        continue;
      }
      const error = new HoldfastError('timeout', `The handler timed out after ${task.handler.timeout} ms`);
      for (const member of membersOf(task)) {
        member.recordError(error);
        member.abort(error);
      }
      this.end(task);
    }
  }
}
