import type { Counts } from '../contract/index.ts';
import type { QueueRef } from '../definitions/definition.ts';
import type { Queue } from '../definitions/queue.ts';
import type { ScheduleInfo } from '../definitions/schedule.ts';
import type { DeadLetter, DeathCause } from '../formats/dead-letter.ts';
import type { HeldJob } from '../formats/job-info.ts';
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

/** Looks at queues and repairs them. The calls that only look create and change nothing. */
export interface Admin {
  /** The queues that the backend knows. Not on RabbitMQ, which does not tell a client. */
  queues(): Promise<string[]>;
  counts(queue: QueueRef): Promise<Counts>;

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
  /** Removes a job that is ready or held, and tells whether there was one. Not on RabbitMQ. */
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
