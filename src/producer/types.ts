import type { Backend } from '../backends/backend.ts';
import type { Definition, Job, JobWithResult, Message, Request } from '../definitions/definition.ts';
import type { Limits } from '../definitions/limits.ts';
import type { Queue } from '../definitions/queue.ts';
import type { Duration } from '../util/options.ts';
import type { EnqueueManyOptions, EnqueueOptions, SendOptions } from './options.ts';

export interface ProducerLimits extends Limits {
  /** How many jobs may be waiting for the backend before further calls are refused. Default 100,000. */
  readonly pendingJobs: number;
  /** The same limit in bytes. Default 64 MiB. */
  readonly pendingBytes: number;
}

/** One call to a producer, as its middleware sees it. */
export interface Sending {
  readonly backend: Backend;
  readonly definition: Definition;
  readonly payloads: readonly unknown[];
  /** Add to these before calling `next`. */
  readonly headers: Record<string, string>;
}

/** Wraps each send. It must return what `next` returns, which is a promise except in `enqueueInTransaction`. */
export type ProducerMiddleware = <Result>(sending: Sending, next: () => Result) => Result;

export interface ProducerOptions<QueueName extends string = string> {
  backend: Backend;
  /** With these, a job from any other queue is refused, by the compiler too. */
  queues?: Readonly<Record<string, Queue<QueueName>>>;
  /** The first is the outermost. */
  middleware?: readonly ProducerMiddleware[];
  limits?: Partial<ProducerLimits>;
}

export interface RequestOptions extends Omit<SendOptions, 'correlationId'> {
  /** How long to wait for the reply. Default '30s'. */
  timeout?: Duration;
}

export interface ResultOptions {
  /** How long to wait for the job to end. Default '30s'. `Infinity` is allowed. */
  timeout?: Duration;
  /** Stops the wait. The job goes on. */
  signal?: AbortSignal;
}

type Sendable<Input, QueueName extends string> = Job<Input, unknown, QueueName> | Message<Input>;

export interface Producer<QueueName extends string = string> {
  /** Resolves with the job's id once it is durable. */
  enqueue<Input>(job: Sendable<Input, QueueName>, payload: NoInfer<Input>, options?: EnqueueOptions): Promise<string>;

  /** Checks every payload before it stores any. Resolves with their ids, in order, once all are durable. */
  enqueueMany<Input>(
    job: Sendable<Input, QueueName>,
    payloads: Iterable<NoInfer<Input>>,
    options?: EnqueueManyOptions,
  ): Promise<string[]>;

  /** Holds a job for `delay`, and then puts it ahead of the backlog. */
  defer<Input>(
    job: Sendable<Input, QueueName>,
    payload: NoInfer<Input>,
    delay: Duration,
    options?: SendOptions,
  ): Promise<string>;

  /**
   * Enqueues synchronously inside your own better-sqlite3 transaction, so that the job exists only if that commits.
   * Needs a backend made with `sqlite(db)`.
   */
  enqueueInTransaction<Input>(
    job: Sendable<Input, QueueName>,
    payload: NoInfer<Input>,
    options?: Omit<EnqueueOptions, 'signal'>,
  ): string;

  /**
   * Waits for a job to end, and resolves with what its handler returned. It works from any process, and also after the
   * job has ended. It rejects with the code `job-failed`, `timeout` or `unknown-job`. Brokers refuse it.
   */
  result<Result>(
    job: JobWithResult<never, unknown, QueueName, unknown, Result>,
    id: string,
    options?: ResultOptions,
  ): Promise<Result>;
  result(job: Sendable<never, QueueName>, id: string, options?: ResultOptions): Promise<unknown>;

  /** Sends a message and resolves with its handler's reply. Needs `zmqRpc`. */
  request<Input, Reply>(
    message: Request<Input, unknown, unknown, Reply>,
    payload: NoInfer<Input>,
    options?: RequestOptions,
  ): Promise<Reply>;
}
