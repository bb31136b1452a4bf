import { type Clock, DeadlineTimer } from '../../util/clock.ts';
import type { ActiveJob } from '../active-job.ts';

/** Gathers tasks until there are `size` of them or the first has waited for `wait`. */
export class Batcher {
  readonly #size: number;
  readonly #wait: number;
  readonly #clock: Clock;
  readonly #alarm: DeadlineTimer;
  readonly #closed: (leader: ActiveJob) => void;
  #tasks: ActiveJob[] = [];

  constructor({ size, wait }: { size: number; wait: number }, clock: Clock, closed: (leader: ActiveJob) => void) {
    this.#size = size;
    this.#wait = wait;
    this.#clock = clock;
    this.#closed = closed;
    this.#alarm = new DeadlineTimer(clock, () => this.#close(this.drain()));
  }

  add(task: ActiveJob): void {
    // A suspect goes by itself, so that a crash is not laid on the rest of a batch.
    if (task.delivery.suspect) this.#close([task]);
    else if (this.#tasks.push(task) >= this.#size) this.#close(this.drain());
    else if (this.#tasks.length === 1) this.#alarm.fireBy(this.#clock.now() + this.#wait);
  }

  drain(): ActiveJob[] {
    this.#alarm.clear();
    return this.#tasks.splice(0);
  }

  #close(tasks: ActiveJob[]): void {
    const leader = tasks[0] as ActiveJob;
    leader.batch = tasks;
    this.#closed(leader);
  }
}
