import { setMaxListeners } from 'node:events';
import { performance } from 'node:perf_hooks';
import type { Consumer, Subscription } from '../backends/backend.ts';
import type { Queue } from '../definitions/queue.ts';
import type { Schedule } from '../definitions/schedule.ts';
import { Scheduler } from '../schedules/scheduler.ts';
import { noop, withTimeout } from '../util/async.ts';
import { inCleanContext } from '../util/clean-context.ts';
import { HoldfastError } from '../util/errors.ts';
import { Completer } from './completer.ts';
import type { RunningWorker, WorkerConfig } from './config.ts';
import { CrashGuard } from './crash-guard.ts';
import { checkDestinations } from './destinations.ts';
import type { Handler } from './handler.ts';
import { maxBytesPerQueue } from './prefetch.ts';
import { QueueRunner } from './queue-runner.ts';

/** After `shutdownTimeout`, an aborted handler gets this long to run its `finally` blocks. */
const CLEANUP_MS = 1000;

/** After that, the backend gets this long to take the jobs back. */
const LAST_WRITES_MS = 1000;

/** A worker from one `start()` to the next `stop()`: its subscription, a runner for each queue, and its schedules. */
export class WorkerInstance {
  readonly runners = new Map<string, QueueRunner>();
  readonly #worker: RunningWorker;
  readonly #scheduler: Scheduler;
  readonly #stopping = new AbortController();
  readonly #shutdown = new AbortController();
  #subscription: Subscription | undefined;

  constructor(config: WorkerConfig, queues: ReadonlyMap<Queue, readonly Handler[]>, schedules: readonly Schedule[]) {
    const [stopping, shutdownSignal] = [this.#stopping.signal, this.#shutdown.signal];
    // Every running job may listen to these.
    setMaxListeners(0, stopping, shutdownSignal);
    this.#worker = { ...config, completer: new Completer(), crashGuard: new CrashGuard(), stopping, shutdownSignal };
    for (const [queue, handlers] of queues)
      this.runners.set(queue.name, new QueueRunner(this.#worker, queue, handlers));
    this.#scheduler = new Scheduler(config, schedules, [...queues.keys()]);
  }

  /** The runners stay paused until everything has been checked. */
  async start(): Promise<void> {
    const { backend, completer } = this.#worker;
    if (this.runners.size > 0) this.#subscription = await backend.subscribe(this.#createConsumer());
    completer.subscription = this.#subscription;
    for (const runner of this.runners.values()) {
      runner.attach(this.#subscription as Subscription);
      for (const handler of runner.handlers.values()) await checkDestinations(handler, backend);
    }
    await this.#scheduler.start();
    for (const runner of this.runners.values()) runner.resume('starting');
  }

  /** No job starts after this call. */
  beginStop(): void {
    for (const runner of this.runners.values()) runner.beginStop();
    inCleanContext(() => this.#stopping.abort(new HoldfastError('closed', 'The worker is stopping')));
  }

  async stop(): Promise<void> {
    const { shutdownTimeout, completer, events } = this.#worker;
    const deadline = performance.now() + shutdownTimeout;
    const runners = [...this.runners.values()];
    const scheduling = withTimeout(LAST_WRITES_MS, this.#scheduler.stop(), noop);
    this.beginStop();
    const idle = Promise.all(runners.map((runner) => runner.whenIdle()));
    await withTimeout(shutdownTimeout, idle, noop);

    for (const runner of runners) runner.abortRunning(this.#stopping.signal.reason);
    if (shutdownTimeout > 0) await withTimeout(CLEANUP_MS, idle, noop);

    this.#shutdown.abort(new HoldfastError('closed', 'the worker has stopped'));
    for (const runner of runners) runner.close();
    completer.close();
    try {
      // Whatever is still unsettled after half of the time is left for the close to take back.
      await withTimeout(LAST_WRITES_MS / 2, idle, noop);
      const closing = Promise.all([scheduling, this.#subscription?.close()]);
      await withTimeout(Math.max(deadline - performance.now(), LAST_WRITES_MS), closing, () => {
        throw new Error('it did not answer in time');
      });
    } catch (error) {
      events.problem('The backend was left to take back its jobs, and some may run again', error);
    }
  }

  #createConsumer(): Consumer {
    const { limits, events } = this.#worker;
    const runnerOf = (queue: string): QueueRunner => this.runners.get(queue) as QueueRunner;
    return {
      queues: [...this.runners.values()],
      limits,
      maxBytes: maxBytesPerQueue(),
      onJobs: (queue, deliveries) => runnerOf(queue).receive(deliveries),
      onLost: (deliveries, reason) => {
        const lost = new Set(deliveries);
        for (const runner of this.runners.values()) runner.abortLost(lost, reason);
      },
      onPaused: (queue, paused) => (paused ? runnerOf(queue).pause('admin') : runnerOf(queue).resume('admin')),
      onError: (error, queue = [...this.runners.keys()][0]) => events.problem(`Queue ${queue}`, error),
    };
  }
}
