import type { Delivery, Suspect } from '../contract/index.ts';
import { createMutex } from '../util/async.ts';
import type { ActiveJob } from './active-job.ts';
import type { Executor, RestOfRead } from './executor.ts';
import type { IsolationLock } from './isolation-lock.ts';

interface IntakeHooks {
  admit(task: ActiveJob): void;
  changed(): void;
}

/** Has a lane's deliveries read into tasks. That takes no time, except for asynchronous schemas and for suspects. */
export class Intake {
  readonly #executor: Executor;
  readonly #guard: IsolationLock;
  readonly #ordered: boolean;
  readonly #hooks: IntakeHooks;
  /** Neither admitted nor settled yet. What has left this set is no longer the intake's to touch. */
  readonly #waiting = new Set<Delivery>();
  readonly #inTurn = createMutex();
  #last: Promise<unknown> = Promise.resolve();

  /** `ordered` admits tasks in the order of their deliveries, as keys need. */
  constructor(executor: Executor, guard: IsolationLock, ordered: boolean, hooks: IntakeHooks) {
    this.#executor = executor;
    this.#guard = guard;
    this.#ordered = ordered;
    this.#hooks = hooks;
  }

  get count(): number {
    return this.#waiting.size;
  }

  add(delivery: Delivery): void {
    const { suspect } = delivery;
    if (suspect) {
      // A codec, schema or key function can kill the process too. One at a time, so that the tally names the right job.
      this.#admitLater(
        delivery,
        this.#inTurn(() => this.#readSuspect(delivery, suspect)),
      );
      return;
    }
    const read = this.#executor.read(delivery);
    if (read instanceof Promise)
      this.#admitLater(
        delivery,
        read.then((rest) => this.#conclude(delivery, rest)),
      );
    else if (read && this.#ordered && this.count > 0) this.#admitLater(delivery, Promise.resolve(read));
    else if (read) this.#hooks.admit(read);
  }

  /** Gives up the deliveries that it has, in order of arrival. */
  drain(): Delivery[] {
    const deliveries = [...this.#waiting];
    this.#waiting.clear();
    this.#last = Promise.resolve();
    return deliveries;
  }

  #admitLater(delivery: Delivery, reading: Promise<ActiveJob | undefined>): void {
    this.#waiting.add(delivery);
    this.#last = (this.#ordered ? this.#last.then(() => reading) : reading).then((task) => {
      if (task && this.#waiting.delete(delivery)) this.#hooks.admit(task);
      this.#hooks.changed();
    });
  }

  #conclude(delivery: Delivery, rest: RestOfRead): ActiveJob | undefined {
    const task = this.#waiting.has(delivery) ? rest() : undefined;
    if (!task) this.#waiting.delete(delivery);
    return task;
  }

  async #readSuspect(delivery: Delivery, suspect: Suspect): Promise<ActiveJob | undefined> {
    const wanted = (): boolean => this.#waiting.has(delivery);
    if (!wanted()) return undefined;
    this.#guard.enter();
    try {
      const admitted = await this.#guard.admit(suspect, wanted);
      if (!wanted()) return undefined;
      const read = admitted ? this.#executor.read(delivery) : this.#executor.crashed(delivery);
      const task = this.#conclude(delivery, read instanceof Promise ? await read : () => read);
      if (task) await this.#guard.acquit(suspect);
      return task;
    } finally {
      this.#guard.leave();
    }
  }
}
