import { closeSync, fdatasync, fdatasyncSync, openSync, realpathSync } from 'node:fs';
import { performance } from 'node:perf_hooks';
import { oncePerTick, type Resolvers, withResolvers } from '../../util/async.ts';

/** A disk that syncs within this many milliseconds is waited for on the spot. A trip to another thread costs as much. */
const SYNC_INLINE_BELOW_MS = 0.5;

/**
 * Syncs the write-ahead log after each commit, as `synchronous = FULL` would, but outside SQLite's write lock and
 * without stopping the event loop for a slow disk. One sync covers every commit made before it began.
 *
 * SQLite still syncs a new log with its folder, and both files around a checkpoint. It takes no lock on the log,
 * so closing this descriptor releases none, and it removes the log only when the last connection closes.
 */
export class WalSync {
  readonly #log: number;
  readonly #failed: (error: unknown) => Error;
  /** Those who wait for a sync that has not begun. Absent if no commit needs one. */
  #waiting: Resolvers<undefined>[] | undefined;
  #running: Resolvers<void> | undefined;
  #quick = true;
  /** A caller is waiting for the next sync, and not only a worker, which goes on meanwhile. */
  #isUrgent = false;
  readonly #syncSoon = oncePerTick(() => this.#sync());
  #failure: Error | undefined;

  /** `failed` gives the error to reject with. No later sync is trusted: the system may have dropped what it could not write. */
  constructor(path: string, failed: (error: unknown) => Error) {
    this.#log = openSync(`${realpathSync(path)}-wal`, 'r+');
    this.#failed = failed;
  }

  /** Call this after each commit. `done` is settled when that is on the disk. `afterThisTick` lets handlers start first. */
  request(
    done: Resolvers<undefined>,
    { isUrgent, afterThisTick }: { isUrgent: boolean; afterThisTick: boolean },
  ): void {
    this.#waiting ??= [];
    this.#waiting.push(done);
    this.#isUrgent ||= isUrgent;
    if (afterThisTick && this.#isUrgent) this.#syncSoon();
    else this.#sync();
  }

  async close(): Promise<void> {
    this.#sync();
    while (this.#running) await this.#running.promise;
    closeSync(this.#log);
  }

  #sync(): void {
    const waiting = this.#waiting;
    if (!waiting || this.#running) return;
    const isUrgent = this.#isUrgent;
    this.#waiting = undefined;
    this.#isUrgent = false;
    const start = performance.now();
    const ended = (error: unknown): void => {
      if (isUrgent) this.#quick = performance.now() - start < SYNC_INLINE_BELOW_MS;
      if (error) this.#failure ??= this.#failed(error);
      for (const done of waiting) this.#failure ? done.reject(this.#failure) : done.resolve(undefined);
      this.#running?.resolve();
      this.#running = undefined;
      this.#sync();
    };
    if (this.#quick && isUrgent) {
      ended(errorOf(() => fdatasyncSync(this.#log)));
    } else {
      this.#running = withResolvers();
      fdatasync(this.#log, ended);
    }
  }
}

function errorOf(action: () => void): unknown {
  try {
    return action();
  } catch (error) {
    return error;
  }
}
