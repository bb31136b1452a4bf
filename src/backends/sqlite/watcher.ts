import { type FSWatcher, realpathSync, watch } from 'node:fs';
import { ignore } from '../../support/async.ts';
import { Alarm, monotonicClock } from '../../support/clock.ts';

const LONGEST_PAUSE = 200;

/**
 * Calls `check` whenever another process may have committed.
 *
 * The system tells of a write to the log at once, but the commit shows only after its sync. So each write starts a
 * series of checks with growing pauses. Its slow tail goes on for ever, for file systems that tell of nothing.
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
    try {
      this.#events = watch(`${realpathSync(path)}-wal`, () => {
        this.#lastWrite = performance.now();
        this.#alarm.by(this.#lastWrite + 1);
        check();
      }).on('error', ignore);
    } catch {
      // The system is out of watches. The slow checks remain.
    }
  }

  close(): void {
    this.#alarm.clear();
    this.#events?.close();
  }
}
