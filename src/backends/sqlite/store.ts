import { performance } from 'node:perf_hooks';
import { noop } from '../../util/async.ts';
import { sleep } from '../../util/timers.ts';
import type { Counts, StoredWorker } from '../features.ts';
import type {
  Claimed,
  ClaimRequest,
  FoundRow,
  JobStore,
  ListQuery,
  NewRow,
  PruneRule,
  RowChange,
  ScheduleRowStep,
  SettleAndClaimResult,
  WorkerDescription,
} from '../store/job-store.ts';
import { type InsertPlan, mayClaim, storedIds } from '../store/rules.ts';
import { ChangeListeners } from './change-listeners.ts';
import { followClock, isClockSetBack } from './clock-steps.ts';
import type { Connection } from './connection.ts';
import { type Batch, GroupCommitter, UncertainCommit } from './group-commit.ts';
import { applyUpdate } from './queries/change.ts';
import { claim, settle, workerStatus } from './queries/claim.ts';
import { find, findInQueue, list } from './queries/find.ts';
import { insert } from './queries/insert.ts';
import { deleteRange, findExpired } from './queries/prune.ts';
import * as queues from './queries/queues.ts';
import * as workers from './queries/workers.ts';
import { canVacuum, vacuum } from './vacuum.ts';
import { findLiveWorkers, removeLockFiles, WorkerLock } from './worker-lock.ts';

/** A live worker whose lock file was copied has this long to take its lock again. It checks five times a second. */
const RELOCK_WAIT_MS = 300;
const MARK_SEEN_EVERY_MS = 5000;
const VACUUM_AFTER_IDLE_MS = 1000;

const NOT_REGISTERED: SettleAndClaimResult = { registered: false, claimed: [], cancelled: [] };

/** The rows that the calls of one tick add to one queue. They are stored together. */
interface PendingInserts {
  readonly calls: { rows: readonly NewRow[]; signal: AbortSignal | undefined }[];
  plan?: InsertPlan;
}

export class SqliteStore implements JobStore {
  readonly name = 'sqlite';
  readonly address: string;
  readonly #file: GroupCommitter;
  readonly #listeners: ChangeListeners;
  /** This process's workers. One is no longer sound after a commit whose outcome is unknown, as its claims are unknown too. */
  readonly #workers = new Map<number, { lock: WorkerLock; seenAt: number; knowsItsClaims: boolean }>();
  readonly #inserts = new WeakMap<Batch, Map<string, PendingInserts>>();
  #lastJobAt = 0;

  constructor(path: string, shared: boolean) {
    this.address = `sqlite:${path}`;
    this.#file = new GroupCommitter(path, shared, (sql) => {
      if (followClock(sql)) this.#listeners.wakeSoon();
    });
    this.#listeners = new ChangeListeners(this.#file, () => this.#keepLocks());
  }

  async declare(queue: string): Promise<void> {
    await this.#file.write((sql) => queues.declare(sql, queue));
  }

  insert(queue: string, rows: readonly NewRow[], signal?: AbortSignal): Promise<string[] | undefined> {
    try {
      const batch = this.#file.batch();
      const pending = this.#inserts.get(batch)?.get(queue) ?? this.#beginInserts(batch, queue);
      pending.calls.push({ rows, signal });
      // Without keys there is nothing to tell, so all the calls of a tick share one promise.
      const { promise } = batch.durable;
      return rows.some(({ unique }) => unique)
        ? promise.then(() => storedIds(rows, pending.plan as InsertPlan))
        : promise;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  async register(description: WorkerDescription): Promise<number> {
    let lock: WorkerLock | undefined;
    try {
      // The lock comes first, so that nobody ever sees the worker's row without it.
      await this.#file.write((sql) => {
        lock ??= new WorkerLock(sql);
        workers.add(sql, lock.id, description);
      });
    } catch (error) {
      lock?.release();
      throw error;
    }
    const { id } = lock as WorkerLock;
    this.#workers.set(id, { lock: lock as WorkerLock, seenAt: performance.now(), knowsItsClaims: true });
    return id;
  }

  async settleAndClaim(
    id: number,
    changes: readonly RowChange[],
    requests: readonly ClaimRequest[],
  ): Promise<SettleAndClaimResult> {
    const worker = this.#workers.get(id);
    if (!worker?.knowsItsClaims) return NOT_REGISTERED;
    // A worker with nothing to store only reads at first, so that idle workers do not fight over the write lock.
    const unchanged =
      changes.length > 0 || this.#file.hasBatch ? undefined : await this.#file.read((sql) => peek(sql, id, requests));
    if (unchanged) return unchanged;

    const { settlements, claims, committed, durable } = this.#file.batch();
    let before: Partial<SettleAndClaimResult> | undefined;
    let result = NOT_REGISTERED;
    if (changes.length > 0) {
      settlements.push((sql) => {
        before = settle(sql, id, changes);
      });
    }
    claims.push((sql) => {
      // A write of this very transaction may have cancelled one of its jobs, or have taken the worker for dead.
      const { registered, cancelled } = workerStatus(sql, id);
      const claimed = registered ? requests.map((request) => claim(sql, id, request)) : [];
      result = {
        registered,
        claimed,
        cancelled: [...(before?.cancelled ?? []), ...cancelled],
        durable: durable.promise,
      };
    });
    try {
      await committed.promise;
    } catch (error) {
      if (error instanceof UncertainCommit) worker.knowsItsClaims = false;
      throw error;
    }
    if (changes.length > 0) this.#lastJobAt = performance.now();
    for (const queue of new Set(changes.filter(isWaiting).map((change) => change.queue))) this.#listeners.wake(queue);
    return result;
  }

  async heartbeat(id: number): Promise<void> {
    const now = performance.now();
    const worker = this.#workers.get(id);
    const isIdle = now - this.#lastJobAt > VACUUM_AFTER_IDLE_MS;
    const needsWrite = await this.#file.read((sql) => isClockSetBack(sql) || (isIdle && canVacuum(sql)));
    if (!worker || (!needsWrite && now - worker.seenAt < MARK_SEEN_EVERY_MS)) return;
    worker.seenAt = now;
    await this.#file.write((sql) => {
      workers.markSeen(sql, id);
      if (isIdle) vacuum(sql);
    });
  }

  async unregister(id: number, change: (row: FoundRow) => RowChange): Promise<void> {
    try {
      await this.#change(undefined, (sql) => workers.remove(sql, id, change));
    } finally {
      this.#workers.get(id)?.lock.release();
      this.#workers.delete(id);
    }
    if (await this.#file.read(canVacuum).catch(noop)) await this.#file.write(vacuum).catch(noop);
  }

  async rescue(change: (row: FoundRow) => RowChange): Promise<void> {
    this.#keepLocks();
    if (!(await this.#file.read(findLiveWorkers))?.dead.length) return;
    await sleep(RELOCK_WAIT_MS);
    await this.#change(undefined, (sql) => {
      const { dead } = findLiveWorkers(sql);
      for (const id of dead) workers.remove(sql, id, change);
      removeLockFiles(sql, dead);
    });
  }

  async prune(queue: string, rule: PruneRule): Promise<boolean> {
    const { ranges = [], hasMore = false } = (await this.#file.read((sql) => findExpired(sql, queue, rule))) ?? {};
    if (ranges.length === 0) return false;
    // It joins the settlements, since nobody is waiting for its sync.
    const { settlements, committed } = this.#file.batch();
    for (const range of ranges) settlements.push((sql) => deleteRange(sql, range));
    await committed.promise;
    return hasMore;
  }

  listen(wake: (queue: string | undefined) => void): () => void {
    return this.#listeners.add(wake);
  }

  async find(ids: readonly string[], withBodies: boolean): Promise<FoundRow[]> {
    return (await this.#file.read((sql) => find(sql, ids, withBodies))) ?? [];
  }

  async list(query: ListQuery): Promise<FoundRow[]> {
    return (await this.#file.read((sql) => list(sql, query))) ?? [];
  }

  update(queue: string, id: string, change: (row: FoundRow) => RowChange | undefined): Promise<boolean> {
    return this.#change(queue, (sql) =>
      findInQueue(sql, queue, id).some((row) => {
        const next = change(row);
        if (next) applyUpdate(sql, row, next);
        return next !== undefined;
      }),
    );
  }

  async counts(queue: string): Promise<Counts> {
    return (await this.#file.read((sql) => queues.counts(sql, queue))) ?? { ready: 0, running: 0, held: 0, dead: 0 };
  }

  async countDead(queue: string): Promise<number> {
    return (await this.#file.read((sql) => queues.countDead(sql, queue))) ?? 0;
  }

  async queues(): Promise<string[]> {
    return (await this.#file.read(queues.list)) ?? [];
  }

  async workers(): Promise<StoredWorker[]> {
    return (await this.#file.read(workers.list)) ?? [];
  }

  async isPaused(queue: string): Promise<boolean> {
    return (await this.#file.read((sql) => queues.status(sql, queue, Date.now()).paused)) ?? false;
  }

  setPaused(queue: string, paused: boolean): Promise<void> {
    return this.#change(queue, (sql) => queues.setPaused(sql, queue, paused));
  }

  async schedules(queue: string): Promise<Map<string, string>> {
    return (await this.#file.read((sql) => queues.schedules(sql, queue))) ?? new Map();
  }

  advanceSchedule(queue: string, name: string, step: ScheduleRowStep): Promise<void> {
    return this.#change(queue, (sql) => {
      queues.declare(sql, queue);
      const next = step(queues.readSchedule(sql, queue, name));
      if (next) queues.writeSchedule(sql, queue, name, next.state);
      if (next?.row) insert(sql, queue, [next.row]);
    });
  }

  close(): Promise<void> {
    return this.#file.close();
  }

  /** The workers of this process are woken before the commit, so that their claims are a part of it. */
  #change<T>(queue: string | undefined, write: (sql: Connection) => T): Promise<T> {
    const written = this.#file.write(write);
    this.#listeners.wake(queue);
    return written;
  }

  #beginInserts(batch: Batch, queue: string): PendingInserts {
    const pending: PendingInserts = { calls: [] };
    this.#inserts.set(batch, (this.#inserts.get(batch) ?? new Map()).set(queue, pending));
    batch.writes.push((sql) => {
      const rows: NewRow[] = [];
      for (const call of pending.calls) if (!call.signal?.aborted) for (const row of call.rows) rows.push(row);
      pending.plan = insert(sql, queue, rows);
    });
    this.#listeners.wake(queue);
    return pending;
  }

  #keepLocks(): void {
    for (const { lock } of this.#workers.values()) lock.keep();
  }
}

function isWaiting({ state }: RowChange): boolean {
  return state === 'ready' || state === 'held';
}

/** Gives the result of a round that has nothing to claim, or nothing if there is something. */
function peek(sql: Connection, worker: number, requests: readonly ClaimRequest[]): SettleAndClaimResult | undefined {
  const now = Date.now();
  const claimed: Claimed[] = [];
  for (const request of requests) {
    const status = queues.status(sql, request.queue, now);
    if (mayClaim(status, request, worker)) return undefined;
    claimed.push({ rows: [], status });
  }
  return { ...workerStatus(sql, worker), claimed };
}
