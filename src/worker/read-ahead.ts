/** A worker reads ahead about this many milliseconds of work. That hides a commit or a round trip, and no more. */
const HORIZON = 10;
const MAX_AHEAD = 512;
const MAX_WAITING = 10_000;
const MAX_BYTES = 32 * 1024 * 1024;

/** How much of each new measurement goes into the running averages. */
const WEIGHT = 1 / 8;

/** Decides how many jobs a lane takes beyond those it can start, from how quick and how large they have been. */
export class ReadAhead {
  readonly #slots: number;
  #duration: number | undefined;
  #size = 1;
  #runs = 0;

  constructor(slots: number) {
    this.#slots = slots;
  }

  arrived(bytes: number): void {
    // A rise counts at once, because it is memory that is at stake.
    this.#size = Math.max(bytes, this.#size + (bytes - this.#size) * WEIGHT, 1);
  }

  ran(duration: number): void {
    this.#runs++;
    this.#duration = this.#duration === undefined ? duration : this.#duration + (duration - this.#duration) * WEIGHT;
  }

  /** The jobs have turned slow, and the average must not wait for them to end before it shows that. */
  stalled(): void {
    this.#duration = HORIZON * (this.#slots + 1);
    this.#runs = 0;
  }

  /** Slow jobs give 0: they stay in the backend, where priorities apply and other workers can take them. */
  get ahead(): number {
    if (this.#duration === undefined) return 0;
    // It grows by one a run at most, because a few quick jobs say little about the next hundreds.
    return Math.min(Math.floor((this.#slots * HORIZON) / this.#duration), this.#runs, MAX_AHEAD, this.room);
  }

  /** How many jobs may wait in memory for a key, a rate limit or the backend. */
  get room(): number {
    return Math.min(MAX_WAITING, Math.ceil(MAX_BYTES / this.#size));
  }
}
