import { getHeapStatistics } from 'node:v8';
import type { Queue } from '../definitions/queue.ts';
import type { Handler } from './handler.ts';

/** A worker reads ahead about this much work. That hides a commit or a round trip, and no more. */
const READ_AHEAD_MS = 10;
const MAX_READ_AHEAD = 512;

/** How many jobs may wait in memory for a key, a rate limit or a batch. */
const MAX_BUFFERED = 10_000;
const MAX_BUFFERED_BYTES = 32 * 1024 * 1024;

/** Where the prefetch is fixed, this many jobs can wait for a key or a limit before those behind them are held up. */
const FIXED_BUFFER = 1000;

/** How much of each new measurement goes into the running averages. */
const WEIGHT = 1 / 8;

/** The most bytes of one queue's jobs that a worker holds. A parsed payload takes several times its encoded size. */
export function maxBytesPerQueue(): number {
  return getHeapStatistics().heap_size_limit / 8;
}

/** Decides how many jobs a worker takes from a queue, from its slots and from how quick and large the jobs have been. */
export class Prefetch {
  /** How many of the jobs that the worker holds belong to batch handlers. */
  batchJobs = 0;
  readonly #queue: Queue;
  /** How many jobs fill every slot with a full batch. */
  readonly #fullBatches: number;
  /** Set where the backend needs a steady prefetch. It can only grow. */
  #fixed: number | undefined;
  #duration: number | undefined;
  #runs = 0;
  #bytes = 1;

  constructor(queue: Queue, handlers: readonly Handler[], { fixed, ordered }: { fixed: boolean; ordered: boolean }) {
    this.#queue = queue;
    this.#fullBatches = Math.max(...handlers.map(({ batch }) => (batch?.size ?? 1) * queue.concurrency));
    const buffer = handlers.some(({ key, rateLimit }) => key ?? rateLimit) ? FIXED_BUFFER : 0;
    // Even growing would reorder jobs, so a queue with keys makes room for its batches from the start.
    if (fixed) this.#fixed = 2 * (ordered ? this.#fullBatches : queue.concurrency) + buffer;
  }

  /** `blocked` jobs wait for a key or a limit, and the worker is to read past them. */
  count(blocked: number): number {
    const { prefetch, concurrency } = this.#queue;
    // Room for batches is made only once their jobs have shown their size. Before, it could fill with huge ones.
    const slots =
      this.batchJobs > 0 ? Math.max(concurrency, Math.min(this.#fullBatches, 4 * this.#maxBuffered)) : concurrency;
    if (this.#fixed === undefined) return (prefetch ?? slots + this.readAhead) + Math.min(blocked, this.#maxBuffered);
    if (slots > this.#fixed) this.#fixed += slots;
    return prefetch ?? this.#fixed;
  }

  /** Slow jobs give 0. They stay in the backend, where priorities apply and other workers can take them. */
  get readAhead(): number {
    if (this.#duration === undefined) return 0;
    const inTime = Math.floor((this.#queue.concurrency * READ_AHEAD_MS) / this.#duration);
    // It grows by one a run at most, because a few quick jobs say little about the next hundreds.
    return Math.min(inTime, this.#runs, MAX_READ_AHEAD, this.#maxBuffered);
  }

  arrived(bytes: number): void {
    // A rise counts at once, because it is memory that is at stake.
    this.#bytes = Math.max(bytes, this.#bytes + (bytes - this.#bytes) * WEIGHT, 1);
  }

  ran(duration: number): void {
    this.#runs++;
    this.#duration = this.#duration === undefined ? duration : this.#duration + (duration - this.#duration) * WEIGHT;
  }

  /** The jobs have turned slow, and the average must not wait for them to end before it shows that. */
  stalled(): void {
    this.#duration = READ_AHEAD_MS * (this.#queue.concurrency + 1);
    this.#runs = 0;
  }

  get #maxBuffered(): number {
    return Math.min(MAX_BUFFERED, Math.ceil(MAX_BUFFERED_BYTES / this.#bytes));
  }
}
