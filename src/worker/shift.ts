import { performance } from 'node:perf_hooks';
import { unsupported } from '../contract/index.ts';
import type { Queue } from '../definitions/queue.ts';
import type { Schedule } from '../definitions/schedule.ts';
import { Scheduler } from '../schedules/scheduler.ts';
import { noop, withTimeout } from '../util/async.ts';
import type { WorkerConfig } from './config.ts';
import { checkDestinations } from './forwarding.ts';
import type { Handler } from './handler.ts';
import { IsolationLock } from './isolation-lock.ts';
import { QueueRunner } from './queue-runner.ts';

/** After `shutdownTimeout`, the backend still gets this long to take back what was aborted. */
const LAST_WRITES = 1000;

/** One stretch of work, from a worker's `start()` to its `stop()`. */
export class Shift {
  readonly lanes: readonly QueueRunner[];
  readonly #setup: WorkerConfig;
  readonly #handlers: readonly Handler[];
  readonly #scheduler: Scheduler;

  constructor(
    shared: Omit<WorkerConfig, 'guard'>,
    queues: ReadonlyMap<Queue, readonly Handler[]>,
    schedules: readonly Schedule[],
  ) {
    const guard = new IsolationLock(shared.reporter, () => {
      for (const lane of this.lanes) lane.pump();
    });
    this.#setup = { ...shared, guard };
    this.#handlers = [...queues.values()].flat();
    this.lanes = [...queues].map(([queue, handlers]) => new QueueRunner(this.#setup, queue, handlers));
    this.#scheduler = new Scheduler(this.#setup, schedules, [...queues.keys()]);
  }

  /** Subscribes with every lane still halted, so that no job runs before everything has been checked. */
  async begin(): Promise<void> {
    const { backend } = this.#setup;
    const exclusive = this.lanes.find((lane) => lane.exclusive);
    if (exclusive && !backend.capabilities.exclusive) {
      const way = 'Set exclusive: false on the queue if keys only need to hold within each worker';
      throw unsupported(
        backend,
        `keep ${exclusive.queue.name} to one worker at a time, as keys and exclusive need. ${way}`,
      );
    }
    const subscriptions = this.lanes.length > 0 ? await backend.consume(this.lanes) : [];
    for (const [index, lane] of this.lanes.entries()) lane.subscription = subscriptions[index];
    for (const handler of this.#handlers) await checkDestinations(handler, backend);
    await this.#scheduler.start();
    for (const lane of this.lanes) lane.resume('starting');
  }

  async end(timeout: number): Promise<void> {
    const deadline = performance.now() + timeout;
    const scheduling = withTimeout(LAST_WRITES, this.#scheduler.stop(), noop);
    for (const lane of this.lanes) lane.halt('stopping');
    await withTimeout(timeout, Promise.all(this.lanes.map((lane) => lane.quiet())), noop);
    for (const lane of this.lanes) lane.abandon();
    const closing = Promise.all([scheduling, ...this.lanes.map((lane) => lane.subscription?.close())]);
    await withTimeout(Math.max(deadline - performance.now(), LAST_WRITES), closing, () => {
      throw new Error('it did not answer in time');
    }).catch((error: unknown) => {
      this.#setup.reporter.problem('The backend was left to take back its jobs, and some may run again', error);
    });
  }
}
