import type { Queue } from '../definitions/queue.ts';
import type { Handler } from './handler.ts';

/** A worker reads ahead about this many milliseconds of work. That hides a commit or a round trip, and no more. */
const HORIZON = 10;
const MAX_AHEAD = 512;
const MAX_WAITING = 10_000;
const MAX_BYTES = 32 * 1024 * 1024;

/** With a fixed window, how many jobs can wait for a key or a limit before those behind them are held up. */
const FIXED_ROOM = 1000;

/** How much of each new measurement goes into the running averages. */
const WEIGHT = 1 / 8;

/** Decides how many deliveries a lane takes, from its slots and from how quick and how large its jobs have been. */
export class Prefetch {
  /** For a backend that cannot follow `size`. */
  readonly fixed: number;
  /** How many of the tasks in hand belong to batch handlers. */
  batchTasks = 0;
  readonly #queue: Queue;
  /** How many tasks fill every slot with a full batch. */
  readonly #batched: number;
  readonly #onlyBatches: boolean;
  #duration: number | undefined;
  #runs = 0;
  #bytes = 1;

  constructor(queue: Queue, handlers: readonly Handler[]) {
    this.#queue = queue;
    this.#batched = Math.max(...handlers.map(({ batch }) => (batch?.size ?? 1) * queue.concurrency));
    this.#onlyBatches = handlers.every(({ batch }) => batch);
    const gated = handlers.some(({ key, rateLimit }) => key ?? rateLimit);
    this.fixed = queue.prefetch ?? 2 * this.#batched + (gated ? FIXED_ROOM : 0);
  }

  /** `passable` tasks wait at a gate, and the lane is to read past them. */
  size(passable: number): number {
    // Room for batches is made only while there are some, or it would fill with the other handlers' jobs.
    const slots = this.#onlyBatches || this.batchTasks > 0 ? this.#batched : this.#queue.concurrency;
    return (this.#queue.prefetch ?? slots + this.ahead) + Math.min(passable, this.room);
  }

  /** Slow jobs give 0: they stay in the backend, where priorities apply and other workers can take them. */
  get ahead(): number {
    if (this.#duration === undefined) return 0;
    // It grows by one a run at most, because a few quick jobs say little about the next hundreds.
    return Math.min(Math.floor((this.#queue.concurrency * HORIZON) / this.#duration), this.#runs, MAX_AHEAD, this.room);
  }

  /** How many jobs may wait in memory for a key, a rate limit or the backend. */
  get room(): number {
    return Math.min(MAX_WAITING, Math.ceil(MAX_BYTES / this.#bytes));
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
    this.#duration = HORIZON * (this.#queue.concurrency + 1);
    this.#runs = 0;
  }
}
