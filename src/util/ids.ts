import { randomUUID } from 'node:crypto';

const COUNTER_DIGITS = Array.from({ length: 0x1000 }, (_, count) => count.toString(16).padStart(3, '0'));

let lastTime = 0;
let prefix = '';
let counter = 0;

/** The first two groups of a UUID that starts with a time in milliseconds. */
export function timePrefix(time: number): string {
  const hex = time.toString(16).padStart(12, '0');
  return `${hex.slice(0, 8)}-${hex.slice(8)}`;
}

/**
 * A version 7 UUID: the time, a counter and 62 random bits. The ids of one process only ever grow, so an index on them
 * is written at its end, which keeps it cheap.
 */
export function createJobId(): string {
  const now = Date.now();
  if (now > lastTime || ++counter === COUNTER_DIGITS.length) {
    lastTime = Math.max(now, lastTime + 1);
    prefix = `${timePrefix(lastTime)}-7`;
    counter = 0;
  }
  return prefix + COUNTER_DIGITS[counter] + randomUUID().slice(18);
}
