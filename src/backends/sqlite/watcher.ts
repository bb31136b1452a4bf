import { type FSWatcher, realpathSync, utimesSync, watch } from 'node:fs';
import { basename, dirname } from 'node:path';
import { performance } from 'node:perf_hooks';
import { noop } from '../../util/async.ts';
import { DeadlineTimer, monotonicClock } from '../../util/clock.ts';

const LONGEST_PAUSE_MS = 200;

/** SQLite never syncs this file. Touching the log instead would make its next sync slower. */
const NOTIFY_FILE = '-shm';

/**
 * Calls `check` whenever another process may have committed.
 *
 * The system tells of a write to the log at once, but the commit shows only when it is complete. holdfast then rings again.
 * An application's own transaction does not, so each write also starts a series of checks with growing pauses.
 * Its slow tail goes on for ever, for file systems that tell of nothing.
 */
export class Watcher {
  readonly #timer: DeadlineTimer;
  readonly #events: FSWatcher | undefined;
  #lastWrite = 0;

  constructor(path: string, check: () => void) {
    this.#timer = new DeadlineTimer(monotonicClock, () => {
      const now = performance.now();
      this.#timer.fireBy(now + Math.min(1 + (now - this.#lastWrite) / 4, LONGEST_PAUSE_MS));
      check();
    });
    this.#timer.fireBy(0);
    const written = (): void => {
      this.#lastWrite = performance.now();
      this.#timer.fireBy(this.#lastWrite + 1);
      check();
    };
    try {
      const real = realpathSync(path);
      const names = ['-wal', NOTIFY_FILE].map((suffix) => basename(real) + suffix);
      // The folder and not the files: macOS opens a file to watch it, and closing it again would drop SQLite's locks.
      this.#events = watch(dirname(real), (_, name) => names.includes(name ?? '') && written()).on('error', noop);
    } catch {
      // The system is out of watches. The slow checks remain.
    }
  }

  close(): void {
    this.#timer.clear();
    this.#events?.close();
  }
}

/** Returns a function that wakes the watchers in other processes. */
export function createNotifier(path: string): () => void {
  const file = realpathSync(path) + NOTIFY_FILE;
  return () => {
    const now = Date.now() / 1000;
    try {
      utimesSync(file, now, now);
    } catch {
      // Only the file's owner may. The watchers' own checks remain.
    }
  };
}
