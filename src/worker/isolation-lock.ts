import type { Suspect } from '../contract/index.ts';
import { type Resolvers, withResolvers } from '../util/async.ts';
import type { Reporter } from './reporter.ts';

/** A job that was running in this many crashes becomes a dead letter. */
export const MAX_CRASHES = 5;

/** From this many crashes on, a job runs with nothing beside it, so that the next crash can only be its own. */
const ALONE_AFTER = 2;

/**
 * Finds the job that kills its process, without blaming those that ran beside it.
 *
 * The first crash makes a suspect of every job that the worker held. Most crashes are no job's doing, so suspects
 * still run together, but each start is now tallied durably. Jobs that were only waiting gain nothing on that tally.
 */
export class IsolationLock {
  readonly #reporter: Reporter;
  readonly #reopened: () => void;
  readonly #line: Resolvers<void>[] = [];
  #running = 0;
  #alone = false;

  constructor(reporter: Reporter, reopened: () => void) {
    this.#reporter = reporter;
    this.#reopened = reopened;
  }

  /** False while a job runs alone, or waits to. Nothing may start then. */
  get open(): boolean {
    return !this.#alone && this.#line.length === 0;
  }

  /** Every run, and every reading of a suspect, is between `enter` and `leave`. */
  enter(): void {
    this.#running++;
  }

  leave(): void {
    if (--this.#running > 0 || this.open) return;
    const next = this.#line.shift();
    this.#alone = next !== undefined;
    if (!next) {
      this.#reopened();
      return;
    }
    this.#running = 1;
    next.resolve();
  }

  /**
   * Called after `enter`. Resolves with false if the job is to be given up, and otherwise when it may start.
   * If it is not `wanted` any more by then, nothing is tallied.
   */
  async admit(suspect: Suspect, wanted: () => boolean): Promise<boolean> {
    // The crash that made it a suspect is not on the tally.
    const crashes = 1 + ((await suspect.unfinishedRuns().catch(this.#uncounted)) ?? 0);
    if (crashes >= MAX_CRASHES) return false;
    if (crashes >= ALONE_AFTER || this.#alone) {
      const turn = withResolvers();
      this.#line.push(turn);
      this.leave();
      await turn.promise;
    }
    if (wanted()) await suspect.beginRun().catch(this.#uncounted);
    return true;
  }

  /** Takes back the tally of `admit`, for a job that was read without harm and has yet to run. */
  acquit(suspect: Suspect): Promise<void> {
    return suspect.endRun().catch(this.#uncounted);
  }

  readonly #uncounted = (error: unknown): undefined => {
    this.#reporter.problem('The crashes of a job could not be counted', error);
  };
}
