import type { Attempt, Counts, JobState } from '../backends/features.ts';
import type { QueueRef } from '../definitions/definition.ts';
import type { Queue } from '../definitions/queue.ts';
import type { ScheduleInfo } from '../definitions/schedule.ts';
import type { DeadLetter, DeathCause } from '../formats/dead-letter.ts';
import type { HeldJob, JobInfo } from '../formats/job-info.ts';
import type { Duration } from '../util/options.ts';

/** Chooses dead letters. All that are given must match; with none, every dead letter does. */
export interface DeadFilter {
  ids?: readonly string[];
  /** The job's or message's name. */
  name?: string;
  cause?: DeathCause;
  /** The whole reason, or the `reason` of a group. */
  reason?: string;
  /** By the time of death. A letter that another program wrote without that time is never `olderThan` anything. */
  olderThan?: Duration;
  newerThan?: Duration;
  /** Leaves out what died later, so that a purge takes no more than someone has seen and agreed to. */
  diedBy?: Date;
}

/** Dead letters that died of the same thing. */
export interface DeadGroup {
  readonly name: string;
  readonly cause: DeathCause;
  /** With every number replaced by `#`, so that reasons which differ only in an id or a time fall together. */
  readonly reason: string;
  /** One of the reasons as it is. */
  readonly example: string;
  readonly count: number;
  readonly lastDiedAt: Date;
}

/** The record of a job. */
export interface JobDetail extends JobInfo {
  readonly state: JobState;
  /** When it is due, or was for its last round. */
  readonly dueAt: Date;
  /** When it became done, dropped, dead or cancelled. */
  readonly endedAt: Date | undefined;
  /** Why it is dropped or dead, or that it waits for a newer worker. */
  readonly reason: string | undefined;
  /** The last value of `ctx.progress`. */
  readonly progress: unknown;
  /** What the handler returned, if the job has a `result` schema. */
  readonly result: unknown;
  /** The last 20 runs that have ended, oldest first. `duration` is in milliseconds. */
  readonly attempts: readonly (Omit<Attempt, 'startedAt'> & { readonly startedAt: Date })[];
}

export interface JobFilter {
  state?: JobState;
  /** The job's or message's name. */
  name?: string;
  /** An id, or text in the payload or in an error. Case makes no difference. */
  search?: string;
  /** Default 100. */
  limit?: number;
  /** The id of the last job of the previous page. */
  after?: string;
}

export interface WorkerInfo {
  readonly host: string;
  readonly pid: number;
  readonly queues: readonly string[];
  readonly startedAt: Date;
  /** A worker reports every few seconds, unless its event loop is blocked. */
  readonly lastSeen: Date;
  /** The jobs that it has taken. With quick handlers, some of them have yet to start. */
  readonly running: readonly {
    readonly id: string;
    readonly name: string;
    readonly queue: string;
    readonly since: Date;
  }[];
}

/** Looks at queues and repairs them. The calls that only look create and change nothing. */
export interface Admin {
  /** The queues that the backend knows. Not on RabbitMQ, which does not tell a client. */
  queues(): Promise<string[]>;
  counts(queue: QueueRef): Promise<Counts>;

  /** The record of a job, or undefined if it is unknown or has been pruned. Brokers refuse this and the next two. */
  job(id: string): Promise<JobDetail | undefined>;
  /** One page of a queue's jobs, newest first. With the state `ready` or `held`, the one to run next comes first. */
  jobs(queue: QueueRef, filter?: JobFilter): Promise<JobDetail[]>;
  /** The workers that are alive. */
  workers(): Promise<WorkerInfo[]>;

  /** Oldest first, at most `limit` (default 100) after skipping `offset`. */
  dead(queue: QueueRef, options?: DeadFilter & { limit?: number; offset?: number }): Promise<DeadLetter[]>;
  /** Every dead letter that matches is in one group. The largest groups come first. */
  deadGroups(queue: QueueRef, filter?: DeadFilter): Promise<DeadGroup[]>;
  /** Puts dead letters back on their queue with their attempts started again. Resolves with how many. */
  redrive(queue: QueueRef, options?: DeadFilter & { limit?: number }): Promise<number>;
  /** Deletes dead letters for good. Resolves with how many. Here and in `redrive`, `limit` takes only the oldest. */
  purge(queue: QueueRef, options?: DeadFilter & { limit?: number }): Promise<number>;

  /** The held jobs, soonest first, at most `limit` (default 100). Not on RabbitMQ. */
  held(queue: QueueRef, options?: { limit?: number }): Promise<HeldJob[]>;
  /** The schedules that workers have run on this queue, soonest first. Not on RabbitMQ. */
  schedules(queue: QueueRef): Promise<ScheduleInfo[]>;
  /**
   * Ends a job that is ready, held or running, and tells whether there was one. A running handler's signal aborts, and
   * no retry follows. Not on RabbitMQ.
   */
  cancel(queue: QueueRef, id: string): Promise<boolean>;
  /** Makes a held job ready, and tells whether there was one. Not on RabbitMQ. */
  runNow(queue: QueueRef, id: string): Promise<boolean>;

  /** Stops every worker from taking the queue's jobs, until `resume`. It outlasts restarts. */
  pause(queue: QueueRef): Promise<void>;
  resume(queue: QueueRef): Promise<void>;
  isPaused(queue: QueueRef): Promise<boolean>;

  /** The steps that `migrate` would take, in words. Empty if the stored queue fits its definition. */
  planMigration(queue: Queue): Promise<string[]>;
  /** Brings an old RabbitMQ queue in line with its definition, keeping every job. Safe to run again after a kill. */
  migrate(queue: Queue): Promise<string[]>;
}
