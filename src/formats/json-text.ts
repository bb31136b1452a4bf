// Reads JSON text without building values, for what JSON.parse cannot tell: depth, exact digits and positions.
import { HoldfastError } from '../util/errors.ts';

const QUOTE = 0x22;
const COMMA = 0x2c;
const COLON = 0x3a;
const BACKSLASH = 0x5c;

/** Every integer of up to 15 digits fits a double. */
const SAFE_DIGITS = 15;

type Span = readonly [start: number, end: number];

const opens = (code: number): boolean => code === 0x7b || code === 0x5b;
const closes = (code: number): boolean => code === 0x7d || code === 0x5d;
const isDigit = (code: number): boolean => code >= 0x30 && code <= 0x39;

/** The position of the quote that ends the string opened at `start`, or the text's length. */
function closingQuote(text: string, start: number): number {
  for (let at = text.indexOf('"', start + 1); at !== -1; at = text.indexOf('"', at + 1)) {
    let before = at - 1;
    while (text.charCodeAt(before) === BACKSLASH) before--;
    if ((at - before) % 2 === 1) return at;
  }
  return text.length;
}

/** Refuses text nested deeper than `maxDepth`, and finds the integers that are too long to be safe in a double. */
export function scan(text: string, maxDepth: number): Span[] {
  const long: Span[] = [];
  let depth = 0;
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) at = closingQuote(text, at);
    else if (isDigit(code)) {
      const first = at;
      while (isDigit(text.charCodeAt(at + 1))) at++;
      if (at - first < SAFE_DIGITS) continue;
      const start = text[first - 1] === '-' ? first - 1 : first;
      if (/[.eE+]/.test(text.charAt(start - 1) + text.charAt(at + 1))) continue;

      long.push([start, at + 1]);
    } else if (closes(code)) depth--;
    else if (opens(code) && ++depth > maxDepth) throw new HoldfastError('limit', 'payload is nested too deeply');
  }
  return long;
}

/**
 * Sets members of a JSON object to new JSON values, adding those that are missing, and leaves every other
 * character as it is. The text must be a valid object with at least one member.
 */
export function setMembers(text: string, values: ReadonlyMap<string, string>): string {
  const missing = new Map(values);
  let result = '';
  let copied = 0;
  let key = '';
  let valueStart = -1;
  let depth = 0;
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) {
      const end = closingQuote(text, at);
      if (valueStart === -1) {
        key = text.slice(at + 1, end);
        if (key.includes('\\')) key = JSON.parse(`"${key}"`);
      }
      at = end;
    } else if (opens(code)) depth++;
    else if (depth > 1) depth -= closes(code) ? 1 : 0;
    else if (code === COLON) valueStart = at + 1;
    else if (code === COMMA || closes(code)) {
      if (values.has(key)) {
        result += text.slice(copied, valueStart) + values.get(key);
        copied = at;
        missing.delete(key);
      }
      valueStart = -1;
      if (code === COMMA) continue;
      result += text.slice(copied, at);
      copied = at;
      for (const [name, value] of missing) result += `,"${name}":${value}`;
    }
  }
  return result + text.slice(copied);
}
