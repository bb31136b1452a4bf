// What every backend must do. A backend stores and delivers jobs, and the core decides what happens to them.
import type { JobRecord, NewJob } from '../definitions/job-record.ts';
import type { Limits } from '../definitions/limits.ts';
import type { QueueSpec } from '../definitions/queue.ts';
import type { Body } from '../util/body.ts';
import type { Clock } from '../util/clock.ts';
import type { Attempt, JobLookup, JobRecords, QueueAdmin, Reply, Rpc, Schedules } from './features.ts';

export interface Backend {
  /** For errors and telemetry: 'sqlite', 'rabbitmq' and so on. */
  readonly name: string;
  /** Equal for two backends that reach the same queues. It holds no credentials. */
  readonly address: string;
  /** False while a lost connection is being restored. */
  readonly connected?: boolean;
  /** The time that the backend follows, if that is not the system's. */
  readonly clock?: Clock | undefined;
  readonly traits: Traits;

  /** Makes a queue ready to take jobs, or rejects with the reason why it cannot be. */
  declare(queue: QueueSpec): Promise<void>;
  /**
   * Declares the queue if need be, and resolves when every job is durable. If any job has `unique`, it resolves with
   * the id under which each one is stored. After an abort, jobs that have not been sent yet are left out.
   */
  enqueue(queue: QueueSpec, jobs: readonly NewJob[], signal?: AbortSignal): Promise<readonly string[] | undefined>;
  /** Connects one worker to its queues. Nothing is delivered until the worker sets a prefetch. */
  subscribe(consumer: Consumer): Promise<Subscription>;
  /** Finishes the writes under way and releases everything. Unsettled deliveries go back to their queues. */
  close(): Promise<void>;
  readonly admin: QueueAdmin;

  // Each group below is there whole or not at all. The core refuses the features of one that is absent.
  readonly records?: JobRecords | undefined;
  readonly lookup?: JobLookup | undefined;
  readonly schedules?: Schedules | undefined;
  readonly rpc?: Rpc | undefined;
  /** `enqueue`, as a part of the application's own open transaction. */
  readonly transactions?: { enqueue(queue: QueueSpec, jobs: readonly NewJob[]): readonly string[] | undefined };
  /** Lists the steps that bring a stored queue in line with its definition, and takes them if `apply` is set. */
  readonly topology?: { migrate(queue: QueueSpec, apply: boolean): Promise<string[]> };
  /** Tells which subscribed queue would get a job that is sent to `name`, where that need not be the one of that name. */
  readonly routing?: { queueFor(name: string): string | undefined };
}

/** Ways of a backend that a worker has to allow for. */
export interface Traits {
  /** Changing the prefetch reorders jobs, as on RabbitMQ's quorum queues. The worker then keeps it steady. */
  readonly fixedPrefetch: boolean;
  /** The backend applies a queue's `messageTtl` itself. */
  readonly enforcesTtl: boolean;
  /** How long after its time a deferred job may take to be back in its queue. */
  readonly maxDelayErrorMs: number;
}

export interface ConsumedQueue {
  readonly queue: QueueSpec;
  /** How many handlers the worker runs at once. */
  readonly concurrency: number;
  /** Deliver to one worker at a time, across all processes. A backend that cannot do so refuses to subscribe. */
  readonly exclusive: boolean;
  /** The jobs have keys, so those that are handed back must come again before any later one. */
  readonly ordered: boolean;
}

/** The worker's side of a subscription. */
export interface Consumer {
  readonly queues: readonly ConsumedQueue[];
  /** An envelope that passes these is not parsed. */
  readonly limits: Limits;
  /** A queue's deliveries stop while the bodies of its unsettled ones add up to this, whatever its prefetch. */
  readonly maxBytes: number;
  onJobs(queue: string, deliveries: readonly Delivery[]): void;
  /** These deliveries are no longer the worker's. It aborts their handlers with `reason`, and still settles them. */
  onLost(deliveries: readonly Delivery[], reason: Error): void;
  /** Tells whether the admin has paused the queue. Call it before the first delivery, and as often as you like. */
  onPaused(queue: string, paused: boolean): void;
  /** Tells of a fault that the backend is recovering from by itself. */
  onError(error: Error, queue?: string): void;
}

/** A job that one worker has claimed. If it is not settled when its subscription ends, it goes back to its queue. */
export interface Delivery {
  readonly job: JobRecord;
  /** How many workers have died with this job. It is at least 1 if one may have died while it held the job. */
  readonly crashes: number;
  /** Present if the backend already knows that no handler of this worker can take the job. */
  readonly decodeError?: { readonly cause: 'decode' | 'no-handler'; readonly reason: string } | undefined;
  /** Present if the sender waits for a reply. */
  readonly reply?: ((reply: Reply) => void) | undefined;
}

/** A job's next state. Every transition but `running` ends the delivery and sets its count of crashes back to 0. */
export type Transition =
  | { readonly to: 'done'; readonly result: Body | undefined }
  | { readonly to: 'dropped'; readonly reason: string }
  /** `job` must be durable before the delivery is let go. The same goes for `dead`. */
  | { readonly to: 'held'; readonly job: NewJob }
  | { readonly to: 'dead'; readonly job: NewJob }
  /** The job is handed back as it was, at its old place. */
  | { readonly to: 'ready' }
  /** The job is in another queue now, so nothing of it stays here. */
  | { readonly to: 'forwarded' }
  /** The worker keeps the job. This confirms its claim, and stores its count of crashes. */
  | { readonly to: 'running'; readonly crashes: number };

export interface Settlement {
  readonly delivery: Delivery;
  readonly transition: Transition;
  /** The run that has ended, for the job's record. This and the next two matter only to a backend with `records`. */
  readonly attempt?: Attempt | undefined;
  /** The handler's latest progress, as JSON. */
  readonly progress?: string | undefined;
  /** How many milliseconds the record of a finished job stays. Absent for the default. */
  readonly keep?: number | undefined;
}

/** A settlement that is named in neither of these has been stored. */
export interface SettleResult {
  /** These were no longer the worker's, so nothing has changed for them. */
  readonly lost: ReadonlySet<Delivery>;
  /**
   * These are still the worker's, and it tries again. The codes `limit`, `invalid-option` and `unsupported` mean that
   * the transition can never be stored.
   */
  readonly failed: ReadonlyMap<Delivery, unknown>;
}

export interface Subscription {
  /**
   * Sets how many unsettled jobs the worker may hold from this queue. 0 stops deliveries.
   *
   * The worker raises it for quick handlers and lowers it for slow ones. Too low, and handlers wait for the backend.
   * Too high, and jobs wait in this worker while others are idle. It is called often, so it must be cheap.
   */
  setPrefetch(queue: string, count: number): void;
  /** Stores the transitions of one tick. It never rejects, and may be called again before it has resolved. */
  settle(batch: readonly Settlement[]): Promise<SettleResult>;
  /** Present if the backend takes a delivery back after some time. */
  readonly claimTimeout?: ClaimTimeout;
  /** Stops delivering, and resolves when the settlements made so far are stored. */
  close(): Promise<void>;
}

export interface ClaimTimeout {
  readonly ms: number;
  /** The name of the setting, for error messages. */
  readonly setting: string;
  /** False while `ms` is only the setting's default, which an operator may have raised. */
  readonly confirmed: boolean;
}
