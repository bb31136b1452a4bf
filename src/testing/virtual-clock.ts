import TinyQueue from 'tinyqueue';
import type { Clock } from '../index.ts';

interface Timer {
  readonly time: number;
  readonly order: number;
  wake: (() => void) | undefined;
}

/** A clock that stands still until it is moved. */
export class VirtualClock implements Clock {
  readonly #timers = new TinyQueue<Timer>([], (a, b) => a.time - b.time || a.order - b.order);
  #now: number;
  #made = 0;

  constructor(now: number) {
    this.#now = now;
  }

  now(): number {
    return this.#now;
  }

  at(time: number, wake: () => void): () => void {
    const timer: Timer = { time, order: this.#made++, wake };
    this.#timers.push(timer);
    return () => {
      timer.wake = undefined;
    };
  }

  /** Moves to the next timer and fires it, or to `limit` if none comes by then. Tells whether one fired. */
  step(limit: number): boolean {
    while ((this.#timers.peek()?.time ?? Infinity) <= limit) {
      const { time, wake } = this.#timers.pop() as Timer;
      if (!wake) continue;
      this.#now = Math.max(this.#now, time);
      wake();
      return true;
    }
    this.#now = limit;
    return false;
  }
}
