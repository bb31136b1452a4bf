// The groups of calls that a backend has beside enqueueing and delivering.
import type { JobRecord, NewJob } from '../definitions/job-record.ts';
import type { QueueSpec } from '../definitions/queue.ts';
import type { Body } from '../util/body.ts';

export interface Counts {
  readonly ready: number;
  /** Taken by a worker. `null` on RabbitMQ, which does not tell a client. */
  readonly running: number | null;
  /** Waiting for a time. `null` with RabbitMQ's expiring holds, which a client cannot list. */
  readonly held: number | null;
  readonly dead: number;
}

/** A dead letter that is being looked at. Each call resolves with false if someone else has taken it meanwhile. */
export interface DeadEntry {
  /** Its headers tell why it died. */
  readonly job: JobRecord;
  remove(): Promise<boolean>;
  /** Makes `job` ready, and then removes the dead letter. */
  redrive(job: NewJob): Promise<boolean>;
}

/** Every backend has these. The calls that only look create nothing. */
export interface QueueAdmin {
  counts(queue: string): Promise<Counts>;
  /** The dead letters present at the call, oldest first, in pages. `format` is given if the caller knows it. */
  listDead(queue: string, format?: QueueSpec['format']): AsyncIterable<readonly DeadEntry[]>;
  hasQueue(queue: string): Promise<boolean>;
  isPaused(queue: string): Promise<boolean>;
  /** Stores the flag, and sees that every worker hears of it. */
  setPaused(queue: string, paused: boolean): Promise<void>;
}

/** For a backend that can list its queues, and find a job that has not ended. */
export interface JobLookup {
  queues(): Promise<string[]>;
  /** Soonest first. */
  held(queue: string, limit: number): Promise<JobRecord[]>;
  /** The stored states of a queue's schedules. */
  schedules(queue: string): Promise<string[]>;
  /** Ends a job that is ready, held or running, and tells whether there was one. */
  cancel(queue: string, id: string): Promise<boolean>;
  /** Makes a held job ready, and tells whether there was one. */
  runNow(queue: string, id: string): Promise<boolean>;
}

export const JOB_STATES = ['ready', 'held', 'running', 'done', 'dropped', 'dead', 'cancelled'] as const;
export type JobState = (typeof JOB_STATES)[number];

/** One run of a handler that has ended. Times are in milliseconds. */
export interface Attempt {
  readonly startedAt: number;
  readonly duration: number;
  /** The worker's host and process id, like `web-1:4242`. */
  readonly worker: string;
  /** `fail` is a run that made the job a dead letter, also by using up its attempts. */
  readonly outcome: 'done' | 'retry' | 'defer' | 'fail' | 'drop' | 'cancelled';
  readonly reason?: string | undefined;
  readonly stack?: string | undefined;
}

/** How a job stands. */
export interface JobStatus {
  readonly state: JobState;
  /** Why it is dropped or dead. */
  readonly reason: string | undefined;
  /** JSON. */
  readonly result: Body | undefined;
}

/** All that is known of a job. */
export interface StoredJob extends JobStatus {
  readonly job: JobRecord;
  readonly queue: string;
  readonly endedAt: number | undefined;
  /** JSON. */
  readonly progress: string | undefined;
  readonly attempts: readonly Attempt[];
}

export interface StoredWorker {
  readonly host: string;
  readonly pid: number;
  readonly queues: readonly string[];
  readonly startedAt: number;
  readonly lastSeen: number;
  readonly running: readonly { id: string; name: string; queue: string; since: number }[];
}

/** For a backend that keeps a record of every job, from its enqueue until it is pruned. It honours `unique` too. */
export interface JobRecords {
  /** If several records have this id, as after forwarding, it gives the newest. */
  get(id: string): Promise<StoredJob | undefined>;
  /** Leaves out the ids that it does not know. A record in `queue` goes before one elsewhere. */
  statuses(queue: string, ids: readonly string[]): Promise<Map<string, JobStatus>>;
  /** Gives pages, from just after the job with the id `after`. */
  list(queue: string, state: JobState | undefined, after: string | undefined): AsyncIterable<readonly StoredJob[]>;
  workers(): Promise<StoredWorker[]>;
}

/**
 * Given a schedule's stored state, says what to store instead and what to enqueue with it, or nothing.
 * An undefined `state` deletes it. The step may be called more than once, and only its last result counts.
 */
export type ScheduleStep = (
  state: string | undefined,
) => { state: string | undefined; job?: NewJob | undefined } | undefined;

/** For a backend on which workers can agree on a schedule's tick. */
export interface Schedules {
  /** Runs `step` on the state of a named schedule and applies its result, atomically across all processes. */
  advance(queue: QueueSpec, name: string, step: ScheduleStep): Promise<void>;
  names(queue: string): Promise<string[]>;
}

export type Reply = { readonly body: Body } | { readonly error: string };

export interface Rpc {
  /** Sends a message, and waits up to `timeout` milliseconds for its reply. */
  request(queue: QueueSpec, job: NewJob, timeout: number, signal?: AbortSignal): Promise<Reply>;
}
