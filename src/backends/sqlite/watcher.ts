import { type FSWatcher, realpathSync, utimesSync, watch } from 'node:fs';
import { basename, dirname } from 'node:path';
import { performance } from 'node:perf_hooks';
import { ignore } from '../../support/async.ts';
import { Alarm, monotonicClock } from '../../support/clock.ts';

const LONGEST_PAUSE = 200;

/** SQLite never syncs this file. Touching the log instead would make its next sync slower. */
const BELL = '-shm';

/**
 * Calls `check` whenever another process may have committed.
 *
 * The system tells of a write to the log at once, but the commit shows only when it is complete. holdfast then rings again.
 * An application's own transaction does not, so each write also starts a series of checks with growing pauses.
 * Its slow tail goes on for ever, for file systems that tell of nothing.
 */
export class Watcher {
  readonly #alarm: Alarm;
  readonly #events: FSWatcher | undefined;
  #lastWrite = 0;

  constructor(path: string, check: () => void) {
    this.#alarm = new Alarm(monotonicClock, () => {
      const now = performance.now();
      this.#alarm.by(now + Math.min(1 + (now - this.#lastWrite) / 4, LONGEST_PAUSE));
      check();
    });
    this.#alarm.by(0);
    const written = (): void => {
      this.#lastWrite = performance.now();
      this.#alarm.by(this.#lastWrite + 1);
      check();
    };
    try {
      const real = realpathSync(path);
      const names = ['-wal', BELL].map((suffix) => basename(real) + suffix);
      // The folder and not the files: macOS opens a file to watch it, and closing it again would drop SQLite's locks.
      this.#events = watch(dirname(real), (_, name) => names.includes(name ?? '') && written()).on('error', ignore);
    } catch {
      // The system is out of watches. The slow checks remain.
    }
  }

  close(): void {
    this.#alarm.clear();
    this.#events?.close();
  }
}

/** Returns a function that wakes the watchers in other processes. */
export function bellFor(path: string): () => void {
  const bell = realpathSync(path) + BELL;
  return () => {
    const now = Date.now() / 1000;
    try {
      utimesSync(bell, now, now);
    } catch {
      // Only the file's owner may. The watchers' own checks remain.
    }
  };
}
