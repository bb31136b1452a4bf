import { randomUUID } from 'node:crypto';
import { HoldfastError } from '../util/errors.ts';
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

/** Text up to this length cannot take much memory however it nests, so it is parsed before its depth is known. */
const SHORT = 1 << 20;

/** Whether a parsed value keeps to the depth and has no number that may have been rounded. */
function isOrdinary(value: unknown, levelsLeft: number): boolean {
  if (typeof value === 'number') return !isUnsafeInteger(value);
  if (typeof value !== 'object' || value === null) return true;
  if (levelsLeft === 0) return false;
  if (Array.isArray(value)) {
    for (const item of value) if (!isOrdinary(item, levelsLeft - 1)) return false;
  } else {
    for (const key in value) if (!isOrdinary((value as Record<string, unknown>)[key], levelsLeft - 1)) return false;
  }
  return true;
}

/** Like JSON.parse, but with a depth limit, and an integer outside the safe range of a double becomes a bigint. */
export function parseJson(text: string, maxDepth = 64): unknown {
  const early = text.length > SHORT ? scan(text, maxDepth) : undefined;
  // Parsed before any marking, which could turn invalid text into valid text.
  const value = JSON.parse(text);
  // Looking at the value takes a quarter of the time that scanning the text does.
  const long = early ?? (isOrdinary(value, maxDepth) ? [] : scan(text, maxDepth));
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
