/** Counts the unsettled deliveries of one queue against the worker's prefetch and its limit in bytes. */
export class InFlight {
  prefetch = 0;
  count = 0;
  #bytes = 0;
  readonly #maxBytes: number;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  /** How many more jobs may be delivered. */
  get room(): number {
    return this.bytesLeft > 0 ? Math.max(0, this.prefetch - this.count) : 0;
  }

  get bytesLeft(): number {
    return this.#maxBytes - this.#bytes;
  }

  add(bytes: number): void {
    this.count++;
    this.#bytes += bytes;
  }

  remove(bytes: number): void {
    this.count--;
    this.#bytes -= bytes;
  }
}
