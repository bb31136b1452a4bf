import { randomUUID } from 'node:crypto';
import { performance } from 'node:perf_hooks';
import { isDeepStrictEqual } from 'node:util';
import { fromWire } from '../../formats/wire.ts';
import {
  type Admin,
  type Backend,
  type Counts,
  createAdmin,
  createProducer,
  createWorker,
  type DeadLetter,
  defineJob,
  defineQueues,
  type Handler,
  type Job,
  type JobOptions,
  type Producer,
  type QueueOptions,
  type QueueRef,
  type Worker,
  type WorkerOptions,
} from '../../index.ts';
import { sleep } from '../../util/timers.ts';

/** What a case may need, and a backend may lack. The first three must be declared; the rest are detected. */
export type Feature = 'storage' | 'priorities' | 'named-queues' | 'records' | 'no-records' | 'schedules' | 'lookup';

export interface ConformanceTarget {
  /** Makes a backend for one case, which closes it. Each case uses queue names of its own. */
  open(): Backend | Promise<Backend>;
  /** Where producers need a backend of their own: makes one that reaches the running worker's. */
  connect?(backend: Backend): Backend | Promise<Backend>;
  /**
   * What the backend lacks, and why. `storage`: jobs wait while no worker runs, and workers can share a backend.
   * `priorities`: higher ones go first. `named-queues`: a job can be sent to a queue that nobody consumes yet.
   */
  lacks?: Partial<Record<Feature, string>>;
}

export interface Case {
  readonly name: string;
  readonly needs?: readonly Feature[];
  run(fixture: Fixture): Promise<void>;
}

const TIMEOUT_MS = 40_000;

/** What one case works with: a backend, fresh names, and ways to wait. */
export class Fixture {
  readonly backend: Backend;
  readonly admin: Admin;
  readonly prefix: string = `holdfast-test.${randomUUID().slice(0, 8)}`;
  readonly #target: ConformanceTarget;
  readonly #workers: Worker[] = [];
  readonly #latches: (() => void)[] = [];
  #sender: Backend;
  #producer: Producer;

  constructor(target: ConformanceTarget, backend: Backend) {
    this.#target = target;
    this.backend = backend;
    this.#sender = backend;
    this.admin = createAdmin({ backend });
    this.#producer = createProducer({ backend });
  }

  get producer(): Producer {
    return this.#producer;
  }

  /** A job on a queue of its own. Retries come after a fixed 20 ms unless the options say otherwise. */
  job<Payload = number, Output = Payload>(
    queueOptions: QueueOptions = {},
    options: Omit<JobOptions<Payload, Output, string>, 'queue'> = {},
    name = 'work',
  ): Job<Payload, Output> {
    const queues = defineQueues({ it: { name, retry: { backoff: 20 }, ...queueOptions } }, { prefix: this.prefix });
    return defineJob(name, { queue: queues.it, ...options });
  }

  async work(handlers: Handler | Handler[], options: Partial<WorkerOptions> = {}): Promise<Worker> {
    const worker = createWorker({
      backend: this.backend,
      handlers: [handlers].flat(),
      logger: false,
      rolloutGrace: 0,
      ...options,
    });
    this.#workers.push(worker);
    await worker.start();
    if (this.#target.connect && this.#sender === this.backend) {
      this.#sender = await this.#target.connect(this.backend);
      this.#producer = createProducer({ backend: this.#sender });
    }
    return worker;
  }

  /** Something for handlers to wait at. It opens by itself when the case ends. */
  latch(): { passed: Promise<void>; open(): void } {
    const latch = { passed: Promise.resolve(), open() {} };
    latch.passed = new Promise((resolve) => {
      latch.open = resolve;
    });
    this.#latches.push(latch.open);
    return latch;
  }

  /** Waits until `look` gives `expected`. */
  async until<T>(read: () => T | Promise<T>, expected: T): Promise<void> {
    const deadline = performance.now() + TIMEOUT_MS;
    for (let seen = await read(); !isDeepStrictEqual(seen, expected); seen = await read()) {
      if (performance.now() > deadline)
        throw new Error(`Waited for ${JSON.stringify(expected)}, but got ${JSON.stringify(seen)}`);
      await sleep(10);
    }
  }

  /** Waits for these counts, and 0 for the others. A count that the backend cannot give is passed over. */
  counts(queue: QueueRef, wanted: Partial<Counts>): Promise<void> {
    const expected = { ready: 0, running: 0, held: 0, dead: 0, ...wanted };
    return this.until(async () => {
      const counts = await this.admin.counts(queue);
      return { ...counts, running: counts.running ?? expected.running, held: counts.held ?? expected.held };
    }, expected);
  }

  async dead(queue: QueueRef, count = 1): Promise<[DeadLetter, ...DeadLetter[]]> {
    await this.counts(queue, { dead: count });
    return (await this.admin.dead(queue)) as [DeadLetter, ...DeadLetter[]];
  }

  /** Sends bytes that no producer would, as another program might. */
  async inject({ name, queue }: Job, body: string | Uint8Array): Promise<void> {
    const now = Date.now();
    const message = { id: randomUUID(), name, body, headers: {}, priority: 0, enqueuedAt: now, dueAt: now };
    await this.#sender.enqueue(queue, [fromWire(message, queue.format)]);
  }

  async close(): Promise<void> {
    for (const open of this.#latches) open();
    await Promise.all(this.#workers.map((worker) => worker.stop()));
    await this.#sender.close();
    await this.backend.close();
  }
}

export function upTo(count: number): number[] {
  return Array.from({ length: count }, (_, index) => index);
}
