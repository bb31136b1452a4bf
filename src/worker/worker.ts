import { backendRule } from '../backends/errors.ts';
import { type QueueRef, queueNameOf } from '../definitions/definition.ts';
import { DEFAULT_LIMITS, limitsRule } from '../definitions/limits.ts';
import type { Queue } from '../definitions/queue.ts';
import type { Schedule } from '../definitions/schedule.ts';
import { createMutex, withResolvers } from '../util/async.ts';
import { isLoadingApp } from '../util/cli-guard.ts';
import { steadyClockFor, systemClock } from '../util/clock.ts';
import { HoldfastError } from '../util/errors.ts';
import * as opt from '../util/options.ts';
import { onStopSignal } from '../util/signals.ts';
import { EventEmitter } from './event-emitter.ts';
import type { Handler } from './handler.ts';
import type { Middleware } from './invoke.ts';
import { consoleLogger, type Logger } from './logger.ts';
import type { Worker, WorkerOptions, WorkerState } from './types.ts';
import { WorkerInstance } from './worker-instance.ts';

const workerRules = {
  backend: backendRule,
  handlers: opt.listOf(opt.objectWith<Handler>('run', 'a handler from handle or handleBatch')),
  schedules: opt.listOf(opt.objectWith<Schedule>('cron', 'a schedule from schedule()')),
  middleware: opt.listOf(opt.callback<Middleware>()),
  onDeadLetter: opt.callback<NonNullable<WorkerOptions['onDeadLetter']>>(),
  shutdownTimeout: opt.either(opt.delay, opt.oneOf(Infinity)),
  rolloutGrace: opt.delay,
  logger: opt.either(opt.objectWith<Logger>('warn', 'a logger with info, warn and error'), opt.oneOf(false)),
  limits: limitsRule,
};

/** Creates a worker. It does no I/O until `start()` or `run()`. */
export function createWorker(options: WorkerOptions): Worker {
  const read = opt.parseOptions('createWorker', options, workerRules);
  const {
    handlers = [],
    schedules = [],
    middleware = [],
    onDeadLetter,
    shutdownTimeout = 25_000,
    rolloutGrace = 600_000,
    logger = consoleLogger(),
  } = read;
  const backend = opt.required('createWorker: backend', read.backend);
  if (handlers.length + schedules.length === 0) throw invalidOption('it needs at least one handler or schedule');
  checkSchedules(schedules, handlers);
  const queues = groupByQueue(handlers);
  const clock = backend.clock ?? systemClock;
  const events = new EventEmitter(logger || undefined);
  const limits = { ...DEFAULT_LIMITS, ...read.limits };
  const config = {
    backend,
    clock,
    steadyClock: steadyClockFor(clock),
    limits,
    middleware,
    onDeadLetter,
    shutdownTimeout,
    rolloutGrace,
    events,
  };

  const paused = new Set<string>();
  let state: WorkerState = 'stopped';
  let instance: WorkerInstance | undefined;
  let stopped = withResolvers();
  /** Starts and stops take turns, so each finds the worker either running or stopped. */
  const runExclusive = createMutex();

  async function start(): Promise<void> {
    if (instance) return;
    state = 'starting';
    instance = new WorkerInstance(config, queues, schedules);
    applyPauses();
    try {
      await instance.start();
      state = 'running';
    } catch (error) {
      await stop();
      throw error;
    }
  }

  async function stop(): Promise<void> {
    if (!instance) return;
    state = 'stopping';
    await instance.stop();
    instance = undefined;
    state = 'stopped';
    stopped.resolve();
    stopped = withResolvers();
  }

  function applyPauses(): void {
    for (const [name, runner] of instance?.runners ?? []) {
      if (paused.has(name)) runner.pause('worker');
      else runner.resume('worker');
    }
  }

  function setPaused(ref: QueueRef | undefined, value: boolean): void {
    const all = [...queues.keys()].map(({ name }) => name);
    for (const name of ref === undefined ? all : [opt.parseValue('The queue', queueNameOf(ref), opt.oneOf(...all))]) {
      if (value) paused.add(name);
      else paused.delete(name);
    }
    applyPauses();
  }

  const worker: Worker = {
    backend,
    queues: [...queues.keys()],
    definitions: handlers.map(({ definition }) => definition),
    schedules,
    get state() {
      return state;
    },
    get load() {
      const total = { busy: 0, waiting: 0 };
      for (const { load } of instance?.runners.values() ?? []) {
        total.busy += load.busy;
        total.waiting += load.waiting;
      }
      return total;
    },
    async start() {
      if (isLoadingApp())
        throw invalidOption('an app for the holdfast command exports its worker. Remove the call to run() or start()');
      await runExclusive(start);
    },
    stop() {
      // At once, and not in turn: no job may start after this call.
      if (state === 'running') instance?.beginStop();
      return runExclusive(stop);
    },
    async run() {
      const unlisten = onStopSignal(() => void worker.stop());
      try {
        await worker.start();
        if (instance) await stopped.promise;
      } finally {
        unlisten();
      }
    },
    pause: (queue) => setPaused(queue, true),
    resume: (queue) => setPaused(queue, false),
    on: (name, listener) => events.on(name, listener),
  };
  return worker;
}

function invalidOption(problem: string): HoldfastError {
  return new HoldfastError('invalid-option', `createWorker: ${problem}`);
}

function groupByQueue(handlers: readonly Handler[]): Map<Queue, Handler[]> {
  const groups = new Map<Queue, Handler[]>();
  const names = new Set<string>();
  for (const handler of handlers) {
    const { name, queue } = handler.definition;
    const group = groups.get(queue) ?? [];
    if (group.some((other) => other.definition.name === name)) throw invalidOption(`${name} has two handlers`);
    if (group.length === 0 && names.has(queue.name)) throw invalidOption(`the queue ${queue.name} is defined twice`);
    names.add(queue.name);
    groups.set(queue, [...group, handler]);
  }
  return groups;
}

function checkSchedules(schedules: readonly Schedule[], handlers: readonly Handler[]): void {
  const names = new Set<string>();
  for (const { name, definition } of schedules) {
    if (names.has(name)) throw invalidOption(`two schedules are named ${name}. Give each a name option`);
    names.add(name);
    const own = handlers.filter((handler) => handler.definition.queue.name === definition.queue.name);
    if (own.length > 0 && !own.some((handler) => handler.definition.name === definition.name))
      throw invalidOption(
        `the schedule ${name} would give dead letters: this worker takes from ${definition.queue.name}, and has no handler for ${definition.name}`,
      );
  }
}
