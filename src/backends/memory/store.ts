import { randomUUID } from 'node:crypto';
import type { Clock } from '../../util/clock.ts';
import { nextTurn } from '../../util/timers.ts';
import { closedError } from '../errors.ts';
import { type Counts, JOB_STATES, type StoredWorker } from '../features.ts';
import type {
  Claimed,
  ClaimRequest,
  FoundRow,
  JobRow,
  JobStore,
  ListQuery,
  NewRow,
  PruneRule,
  RowChange,
  ScheduleRowStep,
  SettleAndClaimResult,
  WorkerDescription,
} from '../store/job-store.ts';
import { mayClaim, planInserts, storedIds } from '../store/rules.ts';
import { type Entry, MemoryQueue } from './queue.ts';

interface RegisteredWorker {
  readonly description: WorkerDescription;
  /** Its claims by their rows. A job that has been cancelled stays here until the worker has settled it. */
  readonly claims: Map<number, Entry>;
  readonly cancelled: Set<number>;
}

/** `time` and `order` let a list go on after a job that has left it. */
type MemoryRow = FoundRow & Pick<Entry, 'time' | 'order'>;

export class MemoryStore implements JobStore {
  readonly name = 'memory';
  readonly address = `memory:${randomUUID()}`;
  readonly clock: Clock;
  readonly #queues = new Map<string, MemoryQueue>();
  /** Newest first. */
  readonly #byId = new Map<string, Entry[]>();
  readonly #workers = new Map<number, RegisteredWorker>();
  readonly #listeners = new Set<(queue: string | undefined) => void>();
  #lastSeq = 0;
  #closed = false;

  constructor(clock: Clock) {
    this.clock = clock;
  }

  async declare(queue: string): Promise<void> {
    this.#change(queue);
  }

  async insert(name: string, rows: readonly NewRow[]): Promise<string[]> {
    return this.#insert(this.#change(name), rows);
  }

  async register(description: WorkerDescription): Promise<number> {
    for (const queue of description.queues) this.#change(queue);
    this.#workers.set(++this.#lastSeq, { description, claims: new Map(), cancelled: new Set() });
    return this.#lastSeq;
  }

  async settleAndClaim(
    id: number,
    changes: readonly RowChange[],
    requests: readonly ClaimRequest[],
  ): Promise<SettleAndClaimResult> {
    // The jobs that are enqueued in one tick are claimed together, in order of priority, as on the other stores.
    await nextTurn();
    const worker = this.#workers.get(id);
    if (!worker) return { registered: false, claimed: [], cancelled: [] };
    const cancelled = [...worker.cancelled];
    for (const change of changes) {
      if (!worker.cancelled.has(change.seq)) this.#apply(worker.claims.get(change.seq) as Entry, change);
      if (change.state === 'running') continue;
      worker.claims.delete(change.seq);
      worker.cancelled.delete(change.seq);
    }
    return { registered: true, cancelled, claimed: requests.map((request) => this.#claim(id, worker, request)) };
  }

  /** A worker in memory dies only with its store, so there is nothing to note and nobody to rescue. */
  async heartbeat(): Promise<void> {}
  async rescue(): Promise<void> {}

  async unregister(id: number, change: (row: FoundRow) => RowChange): Promise<void> {
    for (const entry of this.#workers.get(id)?.claims.values() ?? [])
      if (entry.state === 'running') this.#apply(entry, change(this.#found(entry)));
    this.#workers.delete(id);
    for (const queue of this.#queues.values()) if (queue.owner === id) this.#change(queue.name).owner = undefined;
  }

  async prune(queue: string, rule: PruneRule): Promise<boolean> {
    for (const entry of this.#read(queue).expired(rule)) this.#delete(entry);
    return false;
  }

  listen(wake: (queue: string | undefined) => void): () => void {
    this.#listeners.add(wake);
    return () => this.#listeners.delete(wake);
  }

  async find(ids: readonly string[]): Promise<FoundRow[]> {
    return ids.flatMap((id) => this.#entriesOf(id)).map((entry) => this.#found(entry));
  }

  async list(query: ListQuery): Promise<FoundRow[]> {
    return this.listNow(query);
  }

  /** `list`, without the promise. */
  listNow(query: ListQuery): FoundRow[] {
    const queue = this.#read(query.queue);
    queue.status();
    const entries = (query.state ? [query.state] : JOB_STATES).flatMap((state) => [...queue.byState[state]]);
    const after = query.after && sortKey(query.after as MemoryRow, query);
    return entries
      .map((entry) => this.#found(entry))
      .map((row) => ({ row, key: sortKey(row, query) }))
      .filter(({ key }) => !after || compare(key, after) > 0)
      .sort((a, b) => compare(a.key, b.key))
      .slice(0, query.limit)
      .map(({ row }) => row);
  }

  async update(queue: string, id: string, change: (row: FoundRow) => RowChange | undefined): Promise<boolean> {
    for (const entry of this.#entriesOf(id)) {
      const next = entry.queue.name === queue ? change(this.#found(entry)) : undefined;
      if (!next) continue;
      if (entry.claim) this.#workers.get(entry.claim.worker)?.cancelled.add(next.seq);
      this.#apply(entry, next);
      this.#change(queue);
      return true;
    }
    return false;
  }

  async counts(name: string): Promise<Counts> {
    const queue = this.#read(name);
    queue.status();
    const { ready, running, held, dead } = queue.byState;
    return { ready: ready.size, running: running.size, held: held.size, dead: dead.size };
  }

  async countDead(queue: string): Promise<number> {
    return this.#read(queue).byState.dead.size;
  }

  async queues(): Promise<string[]> {
    return [...this.#queues.keys()].sort();
  }

  async workers(): Promise<StoredWorker[]> {
    return [...this.#workers.values()].map(({ description, claims }) => ({
      ...description,
      lastSeen: this.clock.now(),
      running: [...claims.values()].flatMap(({ row: { id, name }, queue, claim }) =>
        claim ? { id, name, queue: queue.name, since: claim.since } : [],
      ),
    }));
  }

  async isPaused(queue: string): Promise<boolean> {
    return this.#read(queue).paused;
  }

  async setPaused(queue: string, paused: boolean): Promise<void> {
    this.#change(queue).paused = paused;
  }

  async schedules(queue: string): Promise<Map<string, string>> {
    return new Map(this.#read(queue).schedules);
  }

  async advanceSchedule(name: string, schedule: string, step: ScheduleRowStep): Promise<void> {
    const next = step(this.#read(name).schedules.get(schedule));
    if (!next) return;
    const queue = this.#change(name);
    if (next.state === undefined) queue.schedules.delete(schedule);
    else queue.schedules.set(schedule, next.state);
    if (next.row) this.#insert(queue, [next.row]);
  }

  async close(): Promise<void> {
    this.#closed = true;
  }

  #read(name: string): MemoryQueue {
    if (this.#closed) throw closedError(this.name);
    return this.#queues.get(name) ?? new MemoryQueue(name, this.clock);
  }

  /** Gives a queue that is about to change, creates it if need be, and wakes its workers. */
  #change(name: string): MemoryQueue {
    const queue = this.#read(name);
    this.#queues.set(name, queue);
    for (const wake of this.#listeners) wake(name);
    return queue;
  }

  #entriesOf(id: string): Entry[] {
    if (this.#closed) throw closedError(this.name);
    const entries = this.#byId.get(id) ?? [];
    for (const { queue } of entries) queue.status();
    return entries;
  }

  #found({ row, queue, state, endedAt, keep, result, claim, time, order }: Entry): MemoryRow {
    const worker = claim && (this.#workers.get(claim.worker) as RegisteredWorker).description;
    return {
      ...row,
      time,
      order,
      queue: queue.name,
      state: state as FoundRow['state'],
      endedAt,
      keep,
      result,
      claim: worker && { since: claim.since, worker },
    };
  }

  #insert(queue: MemoryQueue, rows: readonly NewRow[]): string[] {
    const plan = planInserts(rows, (key) => {
      const holder = queue.uniqueKeys.get(key);
      return holder && { seq: holder.row.seq, id: holder.row.id, isRunning: holder.state === 'running' };
    });
    const replaced = new Set(plan.replaced);
    for (const {
      id,
      name,
      body,
      needsEnvelope,
      priority,
      enqueuedAt,
      dueAt,
      details,
      state,
      dueAtIsDate,
      unique,
    } of plan.rows) {
      const holder = unique && queue.uniqueKeys.get(unique.key);
      if (holder && replaced.has(holder.row.seq)) this.#delete(holder);
      const row = { seq: ++this.#lastSeq, id, name, body, needsEnvelope, priority, enqueuedAt, dueAt, details };
      const entry: Entry = {
        row,
        queue,
        state: undefined,
        time: 0,
        order: 0,
        place: undefined,
        endedAt: state === 'dead' ? dueAt : undefined,
        keep: undefined,
        result: undefined,
        claim: undefined,
      };
      this.#byId.set(id, [entry, ...(this.#byId.get(id) ?? [])]);
      if (unique) queue.uniqueKeys.set(unique.key, entry);
      queue.schedule(entry, state, dueAtIsDate);
    }
    return storedIds(rows, plan);
  }

  #claim(id: number, worker: RegisteredWorker, request: ClaimRequest): Claimed {
    const queue = this.#read(request.queue);
    const rows: JobRow[] = [];
    if (mayClaim(queue.status(), request, id)) {
      if (request.exclusive) queue.owner = id;
      const claim = { worker: id, since: this.clock.now() };
      for (
        let bytes = 0, entry = queue.first;
        entry && rows.length < request.count && bytes < request.maxBytes;
        entry = queue.first
      ) {
        queue.move(entry, 'running');
        entry.claim = claim;
        worker.claims.set(entry.row.seq, entry);
        rows.push(entry.row);
        bytes += entry.row.body.length;
      }
    }
    return { rows, status: queue.status() };
  }

  #apply(
    entry: Entry,
    { state, priority, dueAt, details, endedAt, keep, result, freedKey, keepsPlace }: RowChange,
  ): void {
    const { queue, row } = entry;
    entry.row = { ...row, priority, dueAt, details };
    if (state === 'running') return;
    Object.assign(entry, { endedAt, keep, result, claim: undefined });
    if (freedKey !== undefined && queue.uniqueKeys.get(freedKey) === entry) queue.uniqueKeys.delete(freedKey);
    if (keep === 0) this.#delete(entry);
    else if (keepsPlace) queue.move(entry, state);
    else queue.schedule(entry, state);
    if (endedAt === undefined) this.#change(queue.name);
  }

  #delete(entry: Entry): void {
    const { id } = entry.row;
    entry.queue.move(entry, undefined);
    const others = this.#byId.get(id)?.filter((other) => other !== entry) ?? [];
    if (others.length > 0) this.#byId.set(id, others);
    else this.#byId.delete(id);
  }
}

/** The numbers that a list is sorted by. */
function sortKey({ seq, priority, dueAt, time, order }: MemoryRow, { state, oldestFirst }: ListQuery): number[] {
  if (!state) return [-seq];
  if (state === 'ready') return [-priority, time, order];
  if (state === 'held') return [dueAt, order];
  return [oldestFirst || state === 'running' ? order : -order];
}

function compare(a: readonly number[], b: readonly number[]): number {
  return a.map((value, index) => value - (b[index] as number)).find((difference) => difference !== 0) ?? 0;
}
