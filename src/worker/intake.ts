import type { Delivery, Suspect } from '../contract/index.ts';
import { oneAtATime } from '../support/async.ts';
import type { CrashGuard } from './crash-guard.ts';
import type { Executor } from './executor.ts';
import type { Task } from './task.ts';

export interface IntakeHooks {
  /** Whether the lane is handing back what has not started. */
  halted(): boolean;
  admit(task: Task): void;
  changed(): void;
}

/** Has a lane's deliveries read into tasks. That takes no time, except for asynchronous schemas and for suspects. */
export class Intake {
  /** How many deliveries are being read, or wait to be. */
  count = 0;
  readonly #executor: Executor;
  readonly #guard: CrashGuard;
  readonly #ordered: boolean;
  readonly #hooks: IntakeHooks;
  readonly #inTurn = oneAtATime();
  #last: Promise<unknown> = Promise.resolve();
  #revocations = 0;

  /** `ordered` admits tasks in the order of their deliveries, as keys need. */
  constructor(executor: Executor, guard: CrashGuard, ordered: boolean, hooks: IntakeHooks) {
    this.#executor = executor;
    this.#guard = guard;
    this.#ordered = ordered;
    this.#hooks = hooks;
  }

  add(delivery: Delivery): void {
    const { suspect } = delivery;
    const task = suspect ? this.#readSuspect(delivery, suspect) : this.#executor.read(delivery);
    if (task instanceof Promise || (this.#ordered && this.count > 0)) this.#admitLater(Promise.resolve(task));
    else if (task) this.#hooks.admit(task);
  }

  /** Forgets the deliveries so far, which have gone back to their queue. */
  revoke(): void {
    this.#revocations++;
  }

  #admitLater(reading: Promise<Task | undefined>): void {
    const revocations = this.#revocations;
    this.count++;
    this.#last = (this.#ordered ? this.#last.then(() => reading) : reading).then((task) => {
      this.count--;
      if (task && revocations === this.#revocations) this.#hooks.admit(task);
      this.#hooks.changed();
    });
  }

  /** A codec, schema or key function can kill the process too. One at a time, so that the tally names the right job. */
  #readSuspect(delivery: Delivery, suspect: Suspect): Promise<Task | undefined> {
    const revocations = this.#revocations;
    return this.#inTurn(async () => {
      if (revocations !== this.#revocations || this.#hooks.halted()) return void delivery.handBack();
      this.#guard.enter();
      try {
        if (!(await this.#guard.admit(suspect))) return this.#executor.crashed(delivery);
        const task = await this.#executor.read(delivery);
        if (task) await this.#guard.acquit(suspect);
        return task;
      } finally {
        this.#guard.leave();
      }
    });
  }
}
