// The rules that a store applies inside its own transactions, where only it knows the facts.
import type { ClaimRequest, NewRow, QueueStatus } from './job-store.ts';

/** Whether a worker may take jobs from a queue. While one worker owns it, all the others stand by. */
export function isOpenTo({ paused, owner }: QueueStatus, worker: number): boolean {
  return !paused && (owner ?? worker) === worker;
}

/** Whether there is anything to claim. A worker that claims with an `exclusive` request becomes the queue's owner. */
export function mayClaim(status: QueueStatus, request: ClaimRequest, worker: number): boolean {
  return request.count > 0 && status.hasReady && isOpenTo(status, worker);
}

/** The stored job that has a unique key. */
export interface KeyHolder {
  readonly seq: number;
  readonly id: string;
  readonly isRunning: boolean;
}

export interface InsertPlan {
  /** The rows to store, in order. Each takes its key, also from a running job that had it. */
  readonly rows: readonly NewRow[];
  /** The stored jobs to delete, because a debounced one replaces them. */
  readonly replaced: readonly number[];
  /** For each row that is left out as a duplicate, the id of the job that has its key. */
  readonly duplicates: ReadonlyMap<NewRow, string>;
}

/** Applies `unique` and `debounce` to the new rows of one queue, among themselves and against what is stored. */
export function planInserts(rows: readonly NewRow[], holderOf: (key: string) => KeyHolder | undefined): InsertPlan {
  const replaced: number[] = [];
  const duplicates = new Map<NewRow, string>();
  const newHolders = new Map<string, NewRow>();
  for (const row of rows) {
    if (!row.unique) continue;
    const { key, replace } = row.unique;
    const earlier = newHolders.get(key);
    const stored = earlier ? undefined : holderOf(key);
    const holder = earlier ?? stored;
    if (holder && !replace) duplicates.set(row, holder.id);
    else newHolders.set(key, row);
    if (replace && stored && !stored.isRunning) replaced.push(stored.seq);
  }
  const isStored = (row: NewRow): boolean => !row.unique || newHolders.get(row.unique.key) === row;
  return { rows: newHolders.size + duplicates.size > 0 ? rows.filter(isStored) : rows, replaced, duplicates };
}

/** What `JobStore.insert` resolves with. */
export function storedIds(rows: readonly NewRow[], { duplicates }: Pick<InsertPlan, 'duplicates'>): string[] {
  return rows.map((row) => duplicates.get(row) ?? row.id);
}
