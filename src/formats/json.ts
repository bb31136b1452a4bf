import { randomUUID } from 'node:crypto';
import { HoldfastError } from '../support/errors.ts';
import { scan } from './json-text.ts';

// JSON.parse and JSON.stringify on Node 20 cannot see or write a number's digits, so such a number travels through
// them as a string behind this mark. It is random, so that no payload can contain it.
const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}([^"]+)"`, 'g');

/** BigInt takes quadratic time to read, so one huge number could stall a worker. */
const MAX_DIGITS = 1000;

export function isUnsafeInteger(value: number): boolean {
  return Math.abs(value) > Number.MAX_SAFE_INTEGER;
}

/** Like JSON.parse, but with a depth limit, and an integer outside the safe range of a double becomes a bigint. */
export function parseJson(text: string, maxDepth = 64): unknown {
  const long = scan(text, maxDepth);
  // Parsed first in any case: marking could turn invalid text into valid text.
  const value = JSON.parse(text);
  if (!long) return value;
  let marked = '';
  let copied = 0;
  for (const [start, end] of long) {
    if (end - start > MAX_DIGITS) throw new HoldfastError('limit', `payload has a number of over ${MAX_DIGITS} digits`);
    const digits = text.slice(start, end);
    if (!isUnsafeInteger(Number(digits))) continue;
    marked += `${text.slice(copied, start)}"${MARK}${digits}"`;
    copied = end;
  }
  if (marked === '') return value;
  return JSON.parse(marked + text.slice(copied), (_key, item: unknown) =>
    typeof item === 'string' && item.startsWith(MARK) ? BigInt(item.slice(MARK.length)) : item,
  );
}

/**
 * Like JSON.stringify, but so that `parseJson` gives numbers back as they were:
 * a bigint is written as its digits, and a number outside the safe range with an exponent.
 */
export function stringifyJson(value: unknown, indent?: number): string {
  const mark = (_key: string, item: unknown): unknown => {
    if (typeof item === 'bigint') return MARK + item;
    return Number.isFinite(item) && isUnsafeInteger(item as number) ? MARK + (item as number).toExponential() : item;
  };
  return JSON.stringify(value, mark, indent).replace(MARKED, '$1');
}
