import { types } from 'node:util';
import ms, { type StringValue } from 'ms';
import { HoldfastError, inspectShort } from './errors.ts';

/** A number of milliseconds, or a string with a unit: '250ms', '30s', '5m', '2h', '7d'. */
export type Duration = number | `${number}${'ms' | 's' | 'm' | 'h' | 'd'}`;

/** What one option accepts. `read` gives the value to use, or undefined to refuse it. */
export interface Rule<T> {
  readonly accepts: string;
  /** Keeps a refused value out of the error, because it may hold a credential. */
  readonly secret?: boolean;
  read(value: unknown, name: string): T | undefined;
}

export type Rules = Record<string, Rule<unknown>>;
export type Options<R extends Rules> = { [K in keyof R]?: R[K] extends Rule<infer T> ? T : never };

export function parseValue<T>(name: string, value: unknown, rule: Rule<T>): T {
  const read = rule.read(value, name);
  if (read !== undefined) return read;
  const given = rule.secret ? '' : `, but got ${inspectShort(value)}`;
  throw new HoldfastError('invalid-option', `${name} must be ${rule.accepts}${given}`);
}

/** Checks an options object. Options left out or set to undefined are absent from the result. */
export function parseOptions<R extends Rules>(where: string, options: unknown, rules: R): Options<R> {
  const read: Record<string, unknown> = {};
  if (options === undefined) return read as Options<R>;
  const given = parseValue(`${where} options`, options, record);
  for (const key of Object.keys(given)) {
    if (!Object.hasOwn(rules, key)) {
      const known = Object.keys(rules).join(', ');
      throw new HoldfastError('invalid-option', `${where} has no option ${inspectShort(key)}; it accepts ${known}`);
    }
    if (given[key] !== undefined) read[key] = parseValue(`${where}: ${key}`, given[key], rules[key] as Rule<unknown>);
  }
  return read as Options<R>;
}

export function required<T>(name: string, value: T | undefined): T {
  if (value === undefined) throw new HoldfastError('invalid-option', `${name} is required`);
  return value;
}

export function matching<T>(accepts: string, test: (value: unknown) => boolean): Rule<T> {
  return { accepts, read: (value) => (test(value) ? (value as T) : undefined) };
}

/** An object that has `member`, such as a backend or a schema. It is never shown, as it may be a misplaced URL. */
export function objectWith<T>(member: string, accepts: string): Rule<T> {
  return { ...matching<T>(accepts, (value) => Object(value) === value && member in (value as object)), secret: true };
}

export function integer(min: number, max: number = Number.MAX_SAFE_INTEGER): Rule<number> {
  const range = max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`;
  return matching(`a whole number ${range}`, (n) => Number.isInteger(n) && Number(n) >= min && Number(n) <= max);
}

export function oneOf<const T>(...values: T[]): Rule<T> {
  return matching(values.map(inspectShort).join(' or '), (value) => values.includes(value as T));
}

export function either<A, B>(first: Rule<A>, second: Rule<B>): Rule<A | B> {
  return {
    accepts: `${first.accepts}, or ${second.accepts}`,
    secret: first.secret || second.secret,
    read: (value, name) => first.read(value, name) ?? second.read(value, name),
  };
}

export function listOf<T>(item: Rule<T>): Rule<T[]> {
  return {
    accepts: `an array, each item ${item.accepts}`,
    secret: item.secret,
    read: (list, name) =>
      Array.isArray(list) ? list.map((one, i) => parseValue(`${name}[${i}]`, one, item)) : undefined,
  };
}

export function nested<R extends Rules>(rules: R): Rule<Options<R>> {
  return {
    accepts: `an object of { ${Object.keys(rules).join(', ')} }`,
    read: (value, name) => (record.read(value, name) ? parseOptions(name, value, rules) : undefined),
  };
}

export function callback<F>(): Rule<F> {
  return matching('a function', (value) => typeof value === 'function');
}

export const record: Rule<Record<string, unknown>> = {
  ...matching('an object', (value) => typeof value === 'object' && value !== null && !Array.isArray(value)),
  secret: true,
};
export const flag: Rule<boolean> = oneOf(true, false);
export const text: Rule<string> = matching('a string that is not empty', (s) => typeof s === 'string' && s !== '');
export const date: Rule<Date> = matching('a valid Date', (d) => types.isDate(d) && !Number.isNaN(d.getTime()));
export const abortSignal: Rule<AbortSignal> = objectWith('throwIfAborted', 'an AbortSignal');

/** A name or id. 255 bytes is the most that AMQP carries in one. */
export const identifier: Rule<string> = matching(
  'a string of 1 to 255 bytes with no control characters and no space at either end',
  (s) => typeof s === 'string' && /^(?!\s)[^\p{Cc}\p{Cs}]+(?<!\s)$/u.test(s) && Buffer.byteLength(s) <= 255,
);

/** The longest delay: ten years, which is also the most that a RabbitMQ TTL takes. */
export const MAX_DELAY_MS: number = 3650 * 86_400_000;

function durationBetween(min: number, max: number, range: string): Rule<number> {
  return {
    accepts: `a duration ${range}: a number of milliseconds or a string with a unit, like '30s'`,
    read(value, name) {
      // `ms` ignores case, and would make minutes of what many write for months.
      if (typeof value === 'string' && /^[\d. ]+(M|mo|mos|months?)$/.test(value)) {
        const ways = "Write minutes like '6m', and months as days, like '180d'";
        throw new HoldfastError(
          'invalid-option',
          `${name} is ${inspectShort(value)}, but a month has no fixed length. ${ways}`,
        );
      }
      const hasUnit = typeof value === 'string' && /[a-z]$/i.test(value);
      const millis = hasUnit ? ms(value as StringValue) : value;
      return typeof millis === 'number' && millis >= min && millis <= max ? Math.ceil(millis) : undefined;
    },
  };
}

export const delay: Rule<number> = durationBetween(0, MAX_DELAY_MS, 'from 0 to ten years');
export const positiveDuration: Rule<number> = durationBetween(1, MAX_DELAY_MS, 'from 1 ms to ten years');
export const timeout: Rule<number> = durationBetween(1, Infinity, 'of at least 1 ms, or Infinity');
