/** A job that was running in this many crashes becomes a dead letter. */
export const MAX_CRASHES = 5;

/** How many suspects may run at once, or share a batch, if one of them has been in this many crashes. */
export function maxSuspectsAtOnce(crashes: number): number {
  if (crashes <= 1) return Infinity;
  if (crashes === 2) return 8;
  return crashes === 3 ? 2 : 1;
}

type Step = 'decode' | 'run';

/**
 * Keeps the suspects of a worker apart from each other. Jobs with no crash behind them never take this lock.
 *
 * Decoding is quick, so it does not wait for runs. A run waits for all decoding, which could crash beside it.
 */
export class IsolationLock {
  readonly #steps: Record<Step, Semaphore> = { decode: new Semaphore(), run: new Semaphore() };

  /** Calls `granted` when the owner may go ahead, which may be at once. */
  acquire(step: Step, owner: object, crashes: number, granted: () => void): void {
    this.#steps[step].waiting.set(owner, { crashes, granted });
    this.#grant();
  }

  /** This also withdraws an owner that is still waiting. */
  release(step: Step, owner: object): void {
    this.#steps[step].remove(owner);
    this.#grant();
  }

  #grant(): void {
    const { decode, run } = this.#steps;
    decode.grant();
    if (decode.isIdle) run.grant();
  }
}

/** Admits owners in order of arrival. The holder with the most crashes decides how many there may be. */
class Semaphore {
  readonly waiting = new Map<object, { crashes: number; granted(): void }>();
  readonly #holders = new Map<object, number>();
  /** How many holders there are with each number of crashes. */
  readonly #counts: number[] = Array(MAX_CRASHES).fill(0);

  get isIdle(): boolean {
    return this.waiting.size + this.#holders.size === 0;
  }

  grant(): void {
    for (const [owner, { crashes, granted }] of this.waiting) {
      const mostCrashes = Math.max(
        crashes,
        this.#counts.findLastIndex((count) => count > 0),
      );
      if (this.#holders.size >= maxSuspectsAtOnce(mostCrashes)) return;
      this.waiting.delete(owner);
      this.#holders.set(owner, crashes);
      (this.#counts[crashes] as number)++;
      granted();
    }
  }

  remove(owner: object): void {
    const crashes = this.#holders.get(owner);
    if (crashes !== undefined) (this.#counts[crashes] as number)--;
    this.#holders.delete(owner);
    this.waiting.delete(owner);
  }
}
