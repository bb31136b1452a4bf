import type { Backend } from '../backends/backend.ts';
import { type Memory, memory } from '../backends/memory/index.ts';
import {
  type Admin,
  createAdmin,
  createProducer,
  createWorker,
  type Duration,
  HoldfastError,
  type Producer,
  type Worker,
  type WorkerEvents,
  type WorkerOptions,
} from '../index.ts';
import * as opt from '../util/options.ts';
import { nextTurn, sleep } from '../util/timers.ts';
import { VirtualClock } from './virtual-clock.ts';

export interface HarnessOptions extends Omit<WorkerOptions, 'backend' | 'handlers'> {
  /** A function gets the harness's producer, for handlers that enqueue. */
  handlers: WorkerOptions['handlers'] | ((producer: Producer) => WorkerOptions['handlers']);
  /** Where the virtual clock starts. Default: the present. */
  now?: Date;
  /** Makes the harness refuse what this backend refuses, such as `unique` and `ctx.progress`. */
  like?: 'rabbitmq' | 'zeromq';
}

export interface Enqueued {
  readonly name: string;
  readonly queue: string;
  readonly payload: unknown;
}

/** A real worker on the memory backend, with a clock that you move and a record of all that happened. */
export interface Harness {
  readonly backend: Memory;
  readonly producer: Producer;
  readonly admin: Admin;
  readonly worker: Worker;

  /** What `producer` has accepted. */
  readonly enqueued: readonly Enqueued[];
  readonly done: readonly WorkerEvents['done'][];
  readonly retried: readonly WorkerEvents['retried'][];
  readonly deferred: readonly WorkerEvents['deferred'][];
  readonly dropped: readonly WorkerEvents['dropped'][];
  readonly dead: readonly WorkerEvents['dead'][];

  now(): Date;
  /** Starts the worker, and runs handlers until nothing is left that could run without time passing. */
  drain(): Promise<void>;
  /** Moves the clock, and on the way runs each job at the time when it falls due. */
  advance(duration: Duration): Promise<void>;
  close(): Promise<void>;
}

/** The groups of features that each broker lacks. */
const LACKS: Record<NonNullable<HarnessOptions['like']>, Partial<Backend>> = {
  rabbitmq: { name: 'rabbitmq', records: undefined, lookup: undefined },
  zeromq: { name: 'zeromq', records: undefined, schedules: undefined },
};

/** A job that comes back at once for ever would otherwise hang the test. */
const MAX_RUNS_OF_ONE_JOB = 10_000;

/** Creates a harness. It needs nothing from a test runner. Handler timeouts still follow real time. */
export function createHarness(options: HarnessOptions): Harness {
  const { handlers, now: start = new Date(), like, ...rest } = options;
  const clock = new VirtualClock(opt.parseValue('createHarness: now', start, opt.date).getTime());
  const backend = memory({ clock });
  if (like !== undefined)
    Object.assign(backend, LACKS[opt.parseValue('createHarness: like', like, opt.oneOf('rabbitmq', 'zeromq'))]);
  const admin = createAdmin({ backend });
  const enqueued: Enqueued[] = [];
  const producer = createProducer({
    backend,
    limits: rest.limits,
    middleware: [
      ({ definition: { name, queue }, payloads }, next) => {
        const sent = payloads.map((payload) => ({ name, queue: queue.name, payload }));
        return Promise.resolve(next()).then((result) => {
          for (const one of sent) enqueued.push(one);
          return result;
        }) as ReturnType<typeof next>;
      },
    ],
  });
  const worker = createWorker({
    logger: false,
    rolloutGrace: 0,
    ...rest,
    backend,
    handlers: typeof handlers === 'function' ? handlers(producer) : handlers,
  });

  function record<Name extends keyof WorkerEvents>(name: Name): WorkerEvents[Name][] {
    const events: WorkerEvents[Name][] = [];
    worker.on(name, (event) => events.push(event));
    return events;
  }

  let runsInAll = 0;
  const runs = new Map<string, number>();
  let endless: string | undefined;
  worker.on('started', ({ id, name }) => {
    runsInAll++;
    runs.set(id, (runs.get(id) ?? 0) + 1);
    if ((runs.get(id) as number) > MAX_RUNS_OF_ONE_JOB) endless = name;
  });

  /** Jobs that a rate limit sends back to be held cause no event, but do show in the counts. */
  async function progress(): Promise<string> {
    const counts = await Promise.all(worker.queues.map((queue) => admin.counts(queue)));
    return JSON.stringify([runsInAll, counts]);
  }

  /** The backend delivers on the next turn of the event loop, so quiet means that three turns changed nothing. */
  async function settle(): Promise<void> {
    runs.clear();
    for (let quietTurns = 0; quietTurns < 3; ) {
      const before = await progress();
      await nextTurn();
      if (endless) throw new HoldfastError('limit', `${endless} ran ${MAX_RUNS_OF_ONE_JOB} times without time passing`);
      const { busy } = worker.load;
      const moved = (await progress()) !== before;
      quietTurns = busy > 0 || moved ? 0 : quietTurns + 1;
      if (busy > 0 && !moved) await sleep(1);
    }
  }

  async function runUntil(time: number): Promise<void> {
    endless = undefined;
    await worker.start();
    do await settle();
    while (clock.step(time));
  }

  return {
    backend,
    producer,
    admin,
    worker,
    enqueued,
    done: record('done'),
    retried: record('retried'),
    deferred: record('deferred'),
    dropped: record('dropped'),
    dead: record('dead'),
    now: () => new Date(clock.now()),
    drain: () => runUntil(clock.now()),
    advance: async (duration) => runUntil(clock.now() + opt.parseValue('advance: duration', duration, opt.delay)),
    async close() {
      await worker.stop();
      await backend.close();
    },
  };
}
