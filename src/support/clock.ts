import { performance } from 'node:perf_hooks';
import { clearTimeout, setTimeout } from './timers.ts';

/** The time that holds, schedules and rate limits follow. Tests replace it. */
export interface Clock {
  /** Milliseconds since the epoch. */
  now(): number;
  /** Calls `wake` once `now()` has reached `time`, never synchronously. Returns a function that cancels it. */
  at(time: number, wake: () => void): () => void;
}

// Timers run on a monotonic clock, overflow at 2^31 ms and may fire a little early, so each one looks again.
const LONGEST_SLEEP = 60_000;

function clockOf(now: () => number): Clock {
  return {
    now,
    at(time, wake) {
      const sleep = (): NodeJS.Timeout => setTimeout(look, Math.max(0, Math.min(time - now(), LONGEST_SLEEP)));
      const look = (): void => {
        if (now() >= time) wake();
        else timer = sleep();
      };
      let timer = sleep();
      return () => clearTimeout(timer);
    },
  };
}

export const systemClock: Clock = clockOf(() => Date.now());

/** For deadlines, which must not move when the system's time is set. */
export const monotonicClock: Clock = clockOf(() => performance.now());

/** One timer that serves many deadlines, by waking at the earliest that it was given. */
export class Alarm {
  readonly #clock: Clock;
  readonly #wake: () => void;
  #time = Infinity;
  #cancel: (() => void) | undefined;

  constructor(clock: Clock, wake: () => void) {
    this.#clock = clock;
    this.#wake = wake;
  }

  by(time: number): void {
    if (time >= this.#time) return;
    this.clear();
    this.#time = time;
    this.#cancel = this.#clock.at(time, () => {
      this.#time = Infinity;
      this.#wake();
    });
  }

  /** Leaves an alarm that is already set as it is, without reading the clock. */
  after(millis: number): void {
    if (this.#time === Infinity) this.by(this.#clock.now() + millis);
  }

  clear(): void {
    this.#cancel?.();
    this.#time = Infinity;
  }
}
