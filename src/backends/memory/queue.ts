import TinyQueue from 'tinyqueue';
import type { Body } from '../../util/body.ts';
import { type Clock, steadyClockFor } from '../../util/clock.ts';
import { JOB_STATES, type JobState } from '../features.ts';
import type { JobRow, PruneRule, QueueStatus } from '../store/job-store.ts';

/** A job in memory. */
export interface Entry {
  row: JobRow;
  readonly queue: MemoryQueue;
  state: JobState | undefined;
  /** On the steady clock, when it is or became ready. While it is held until a date, that date. */
  time: number;
  /** Decides among jobs of the same `time`. It is set together with that. */
  order: number;
  /** Its current place in a heap, if it waits. */
  place: Place | undefined;
  endedAt?: number | undefined;
  keep?: number | undefined;
  result?: Body | undefined;
  claim?: { readonly worker: number; readonly since: number } | undefined;
}

/** A job that leaves a heap early is not searched for. Its place stays there, and is skipped when it comes to the top. */
interface Place {
  readonly entry: Entry;
  readonly priority: number;
  readonly time: number;
  readonly order: number;
}

const byTime = (a: Place, b: Place): number => a.time - b.time || a.order - b.order;
const byPriority = (a: Place, b: Place): number => b.priority - a.priority || byTime(a, b);

function peek(heap: TinyQueue<Place>): Place | undefined {
  while (heap.length > 0 && heap.peek()?.entry.place !== heap.peek()) heap.pop();
  return heap.peek();
}

/** The jobs of one queue, by their states. */
export class MemoryQueue {
  readonly name: string;
  paused = false;
  owner: number | undefined;
  readonly schedules = new Map<string, string>();
  readonly uniqueKeys = new Map<string, Entry>();
  readonly byState = Object.fromEntries(JOB_STATES.map((state) => [state, new Set()])) as Record<JobState, Set<Entry>>;
  /** The finished jobs by their `keep`, oldest first. */
  readonly #finished = new Map<number | undefined, Set<Entry>>();
  readonly #ready = new TinyQueue<Place>([], byPriority);
  readonly #heldForSpan = new TinyQueue<Place>([], byTime);
  readonly #heldUntilDate = new TinyQueue<Place>([], byTime);
  readonly #clock: Clock;
  readonly #steadyClock: Clock;
  #scheduled = 0;

  constructor(name: string, clock: Clock) {
    this.name = name;
    this.#clock = clock;
    this.#steadyClock = steadyClockFor(clock);
  }

  /** `undefined` takes the job out of the queue. For a finished job, set its `keep` first. */
  move(entry: Entry, state: JobState | undefined, dueAtIsDate = false): void {
    if (entry.state) this.byState[entry.state].delete(entry);
    if (entry.state) this.#finished.get(entry.keep)?.delete(entry);
    entry.state = state;
    entry.place = undefined;
    if (!state) return;
    this.byState[state].add(entry);
    if (state === 'ready') this.#push(this.#ready, entry);
    else if (state === 'held') this.#push(dueAtIsDate ? this.#heldUntilDate : this.#heldForSpan, entry);
    else if (state !== 'running' && state !== 'dead')
      this.#finished.set(entry.keep, (this.#finished.get(entry.keep) ?? new Set()).add(entry));
  }

  /** Makes the held jobs ready whose time has come. */
  status(): QueueStatus {
    const nextDueIn = Math.min(
      this.#promote(this.#heldForSpan, this.#steadyClock.now()),
      this.#promote(this.#heldUntilDate, this.#clock.now()),
    );
    return { paused: this.paused, owner: this.owner, hasReady: this.byState.ready.size > 0, nextDueIn };
  }

  /** Gives a job the place in line that goes with a due time. A job that is handed back keeps the one it had. */
  schedule(entry: Entry, state: JobState, dueAtIsDate = false): void {
    const delay = state === 'held' ? entry.row.dueAt - this.#clock.now() : 0;
    entry.time = dueAtIsDate && state === 'held' ? entry.row.dueAt : this.#steadyClock.now() + delay;
    entry.order = this.#scheduled++;
    this.move(entry, state, dueAtIsDate);
  }

  /** The job that is to run next. */
  get first(): Entry | undefined {
    return peek(this.#ready)?.entry;
  }

  /** The finished jobs that have had their time. Each must be removed before the next is asked for. */
  *expired({ now, defaultKeep, maxKeptByDefault }: PruneRule): Generator<Entry> {
    for (const [keep, entries] of this.#finished) {
      for (const entry of entries) {
        const isSurplus = keep === undefined && entries.size > maxKeptByDefault;
        if (!isSurplus && (entry.endedAt as number) + (keep ?? defaultKeep) > now) break;
        yield entry;
      }
    }
  }

  #push(heap: TinyQueue<Place>, entry: Entry): void {
    entry.place = { entry, priority: entry.row.priority, time: entry.time, order: entry.order };
    heap.push(entry.place);
  }

  /** Returns in how many milliseconds the next job of this heap is due. */
  #promote(heap: TinyQueue<Place>, now: number): number {
    for (let next = peek(heap); next; next = peek(heap)) {
      if (next.time > now) return next.time - now;
      if (heap === this.#heldUntilDate) next.entry.time = this.#steadyClock.now();
      this.move(next.entry, 'ready');
    }
    return Infinity;
  }
}
