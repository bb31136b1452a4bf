// What memory and SQLite provide. A store keeps rows and moves them between states. `createStoreBackend` turns one
// into a backend, and everything that is a rule lives there or in a pure function beside it.
import type { UniqueKey } from '../../definitions/job-record.ts';
import type { Body } from '../../util/body.ts';
import type { Clock } from '../../util/clock.ts';
import type { Counts, JobState, StoredWorker } from '../features.ts';

/** A job as a store has it. Times are in milliseconds since the epoch. */
export interface JobRow {
  /** The store's own number for the row. It is never used again. */
  readonly seq: number;
  readonly id: string;
  readonly name: string;
  readonly body: Body;
  readonly needsEnvelope: boolean;
  readonly priority: number;
  readonly enqueuedAt: number;
  readonly dueAt: number;
  /** All that a store need not understand, as JSON. It is `null` for a plain job that has not run yet. */
  readonly details: string | null;
}

export interface NewRow extends Omit<JobRow, 'seq'> {
  readonly state: 'ready' | 'held' | 'dead';
  /** See `NewJob`. */
  readonly dueAtIsDate: boolean;
  readonly unique: UniqueKey | undefined;
}

/** A row that has been looked up. A held job whose time has come counts as ready. */
export interface FoundRow extends JobRow {
  readonly queue: string;
  readonly state: JobState;
  readonly endedAt: number | undefined;
  /** See `RowChange`. */
  readonly keep: number | undefined;
  readonly result: Body | undefined;
  /** Present while it is running. */
  readonly claim: { readonly since: number; readonly worker: WorkerDescription } | undefined;
}

/** A row's next state. Its id, name and body never change. */
export interface RowChange {
  readonly seq: number;
  readonly queue: string;
  /** With `running`, the claim stays. */
  readonly state: JobState;
  readonly priority: number;
  readonly dueAt: number;
  /** The job is handed back, and goes ahead of those that became ready after it. */
  readonly keepsPlace: boolean;
  readonly details: string | null;
  /** Present for a job that is done, dropped, cancelled or dead. */
  readonly endedAt: number | undefined;
  /** How many milliseconds a finished job's row stays. 0 deletes it now, and absent stands for the default. */
  readonly keep: number | undefined;
  readonly result: Body | undefined;
  /** The unique key that the job gives up. */
  readonly freedKey: string | undefined;
}

export type WorkerDescription = Pick<StoredWorker, 'host' | 'pid' | 'queues' | 'startedAt'>;

export interface ClaimRequest {
  readonly queue: string;
  readonly exclusive: boolean;
  /** It may be 0, to ask only how the queue stands. */
  readonly count: number;
  /** No more jobs are added once their bodies have reached this. */
  readonly maxBytes: number;
}

/** How a queue stands, as far as claiming goes. */
export interface QueueStatus {
  readonly paused: boolean;
  /** The worker that has the queue to itself. */
  readonly owner: number | undefined;
  /** Whether a job is ready, or held and due. */
  readonly hasReady: boolean;
  /** In how many milliseconds the next held job is due, or Infinity. */
  readonly nextDueIn: number;
}

export interface Claimed {
  readonly rows: readonly JobRow[];
  /** As it is after the claim. */
  readonly status: QueueStatus;
}

export interface SettleAndClaimResult {
  /** False if the worker has been taken for dead. Then nothing has changed, and its claims are void. */
  readonly registered: boolean;
  /** One for each request, in order. */
  readonly claimed: readonly Claimed[];
  /** The worker's jobs that have been cancelled. A change to one of them only ends its claim. */
  readonly cancelled: readonly number[];
  /** Present if the changes are committed but not yet on the disk. The claims need not wait for that. */
  readonly durable?: Promise<unknown> | undefined;
}

export interface ListQuery {
  readonly queue: string;
  /** Without one, the order is by `seq`, descending. */
  readonly state: JobState | undefined;
  /** The last row of the previous page, as it was then. */
  readonly after: FoundRow | undefined;
  readonly limit: number;
  /** For jobs that have ended. Those that wait are always in the order in which they will run. */
  readonly oldestFirst?: boolean;
}

export interface PruneRule {
  readonly now: number;
  /** These two apply to the rows whose `keep` is the default. */
  readonly defaultKeep: number;
  readonly maxKeptByDefault: number;
}

/** Every call that writes is atomic, and resolves when that is durable. A call that only looks creates nothing. */
export interface JobStore {
  readonly name: string;
  readonly address: string;
  readonly clock?: Clock | undefined;

  declare(queue: string): Promise<void>;
  /** Applies `planInserts`. If any row has `unique`, it resolves with the id under which each one is stored. */
  insert(queue: string, rows: readonly NewRow[], signal?: AbortSignal): Promise<readonly string[] | undefined>;
  /** `insert`, as a part of the application's own open transaction. */
  readonly insertInTransaction?: (queue: string, rows: readonly NewRow[]) => readonly string[] | undefined;

  /** Resolves with the worker's number. */
  register(worker: WorkerDescription): Promise<number>;
  /** In one transaction, it applies the changes and then claims what `mayClaim` allows. */
  settleAndClaim(
    worker: number,
    changes: readonly RowChange[],
    requests: readonly ClaimRequest[],
  ): Promise<SettleAndClaimResult>;
  /** Called about once a second. It notes that the worker is alive, and does the store's own upkeep. */
  heartbeat(worker: number): Promise<void>;
  /** Removes a worker, and applies `change` to the jobs that it still has. */
  unregister(worker: number, change: (row: FoundRow) => RowChange): Promise<void>;
  /** Does the same for every worker that has died. */
  rescue(change: (row: FoundRow) => RowChange): Promise<void>;
  /** Deletes some of a queue's finished jobs that have had their time, and tells whether there may be more. */
  prune(queue: string, rule: PruneRule): Promise<boolean>;
  /** Calls `wake` when a queue may have changed, with no name if it could be any. It returns a function that ends this. */
  listen(wake: (queue: string | undefined) => void): () => void;

  /** The rows with these ids, newest first. Without `withBodies`, a body may be left empty. */
  find(ids: readonly string[], withBodies: boolean): Promise<FoundRow[]>;
  /** A page may be short before the end, which is an empty one. */
  list(query: ListQuery): Promise<FoundRow[]>;
  /**
   * Applies `change` to the first of a queue's rows with this id for which it gives something, and tells whether there
   * was one. Bodies may be left empty. A running job keeps its claim, which is marked as cancelled.
   */
  update(queue: string, id: string, change: (row: FoundRow) => RowChange | undefined): Promise<boolean>;

  counts(queue: string): Promise<Counts>;
  countDead(queue: string): Promise<number>;
  queues(): Promise<string[]>;
  workers(): Promise<StoredWorker[]>;
  isPaused(queue: string): Promise<boolean>;
  setPaused(queue: string, paused: boolean): Promise<void>;

  /** The stored states of a queue's schedules, by their names. */
  schedules(queue: string): Promise<Map<string, string>>;
  /** See `ScheduleStep`. */
  advanceSchedule(queue: string, name: string, step: ScheduleRowStep): Promise<void>;
  close(): Promise<void>;
}

export type ScheduleRowStep = (
  state: string | undefined,
) => { state: string | undefined; row: NewRow | undefined } | undefined;
