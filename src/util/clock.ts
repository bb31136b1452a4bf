import { performance } from 'node:perf_hooks';
import { clearTimeout, setTimeout } from './timers.ts';

/** The time that holds, schedules and rate limits follow. Tests replace it. */
export interface Clock {
  /** Milliseconds since the epoch. */
  now(): number;
  /** Calls `wake` once `now()` has reached `time`, never synchronously. Returns a function that cancels it. */
  at(time: number, wake: () => void): () => void;
}

/** A timer may fire a little early and knows nothing of `now`, so it looks again after each sleep. */
function clockOf(now: () => number, longestSleep: number): Clock {
  return {
    now,
    at(time, wake) {
      const sleep = (): NodeJS.Timeout => setTimeout(look, Math.max(0, Math.min(time - now(), longestSleep)));
      const look = (): void => {
        if (now() >= time) wake();
        else timer = sleep();
      };
      let timer = sleep();
      return () => clearTimeout(timer);
    },
  };
}

/** For dates. It notices within a second that the system's time has been set forward. */
export const systemClock: Clock = clockOf(() => Date.now(), 1000);

/** For spans of time, which must not move when the system's time is set. */
export const monotonicClock: Clock = clockOf(() => performance.now(), 2 ** 31 - 1);

/** The clock for spans of time, given the one for dates. A test's own clock serves for both. */
export function steadyClockFor(clock: Clock): Clock {
  return clock === systemClock ? monotonicClock : clock;
}

/** One timer that serves many deadlines, by waking at the earliest that it was given. */
export class DeadlineTimer {
  readonly #clock: Clock;
  readonly #wake: () => void;
  #time = Infinity;
  #cancel: (() => void) | undefined;

  constructor(clock: Clock, wake: () => void) {
    this.#clock = clock;
    this.#wake = wake;
  }

  fireBy(time: number): void {
    if (time >= this.#time) return;
    this.clear();
    this.#time = time;
    this.#cancel = this.#clock.at(time, () => {
      this.#time = Infinity;
      this.#wake();
    });
  }

  /** Leaves a timer that is already set as it is, without reading the clock. */
  fireWithin(millis: number): void {
    if (this.#time === Infinity) this.fireBy(this.#clock.now() + millis);
  }

  clear(): void {
    this.#cancel?.();
    this.#time = Infinity;
  }
}
