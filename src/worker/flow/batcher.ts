import { Alarm, type Clock } from '../../support/clock.ts';
import type { Task } from '../task.ts';

/** Gathers tasks until there are `size` of them or the first has waited for `wait`. */
export class Batcher {
  readonly #size: number;
  readonly #wait: number;
  readonly #clock: Clock;
  readonly #alarm: Alarm;
  readonly #closed: (leader: Task) => void;
  #tasks: Task[] = [];

  constructor({ size, wait }: { size: number; wait: number }, clock: Clock, closed: (leader: Task) => void) {
    this.#size = size;
    this.#wait = wait;
    this.#clock = clock;
    this.#closed = closed;
    this.#alarm = new Alarm(clock, () => this.#close(this.drain()));
  }

  add(task: Task): void {
    // A suspect goes by itself, so that a crash is not laid on the rest of a batch.
    if (task.delivery.suspect) this.#close([task]);
    else if (this.#tasks.push(task) >= this.#size) this.#close(this.drain());
    else if (this.#tasks.length === 1) this.#alarm.by(this.#clock.now() + this.#wait);
  }

  drain(): Task[] {
    this.#alarm.clear();
    return this.#tasks.splice(0);
  }

  #close(tasks: Task[]): void {
    const leader = tasks[0] as Task;
    leader.batch = tasks;
    this.#closed(leader);
  }
}
