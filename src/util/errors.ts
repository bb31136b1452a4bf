import { inspect, types } from 'node:util';
import { withoutCredentials } from './text.ts';

export type ErrorCode =
  /** An option or argument is unknown or out of range. */
  | 'invalid-option'
  /** A payload does not match its schema, or would not arrive as it was sent. */
  | 'invalid-payload'
  /** A stated limit of size, nesting or load was passed. */
  | 'limit'
  /** The backend cannot do what was asked. */
  | 'unsupported'
  /** The broker, peer or file could not be reached in time. */
  | 'unavailable'
  /** The backend's stored state stands in the way: a full disk, a foreign file, a queue with other arguments. */
  | 'storage'
  /** The backend or worker has been closed. */
  | 'closed'
  /** A handler or a request took too long. */
  | 'timeout'
  /** The handler of a request failed. */
  | 'request-failed'
  /** The job whose result was asked for is dead, dropped or cancelled. */
  | 'job-failed'
  /** No job has this id, or its record has been pruned. */
  | 'unknown-job'
  /** The job has been cancelled. This is the reason of its handler's signal. */
  | 'cancelled';

/** Every error that holdfast raises on purpose. Branch on `code`; the message is for people. */
export class HoldfastError extends Error {
  override readonly name = 'HoldfastError';
  readonly code: ErrorCode;
  /** When `enqueueMany` refuses a payload: its position, from 0. */
  declare readonly item?: number;

  constructor(code: ErrorCode, message: string, options?: ErrorOptions & { item?: number | undefined }) {
    super(message, options);
    this.code = code;
    if (options?.item !== undefined) this.item = options.item;
  }
}
brand(HoldfastError, Symbol.for('holdfast.HoldfastError'));

const FATAL = Symbol.for('holdfast.FatalError');

/** Throw this from a handler to make the job a dead letter at once, with no further attempt. */
export class FatalError extends Error {
  override readonly name: string = 'FatalError';
}
brand(FatalError, FATAL);

/**
 * Makes `instanceof type` also true of the errors from a second copy of the package, such as its CommonJS build.
 * All copies share `mark`, a registered symbol. A subclass inherits this check, and keeps the usual meaning.
 */
function brand(type: { prototype: Error }, mark: symbol): void {
  Object.defineProperty(type.prototype, mark, { value: true });
  Object.defineProperty(type, Symbol.hasInstance, {
    value(this: unknown, value: unknown): boolean {
      if (this !== type) return Function.prototype[Symbol.hasInstance].call(this, value);
      return typeof value === 'object' && value !== null && mark in value;
    },
  });
}

/** Whether another attempt would be of no use. A backend that cannot do something never learns to. */
export function isFatal(thrown: unknown): boolean {
  return (
    types.isNativeError(thrown) &&
    (FATAL in thrown || (thrown instanceof HoldfastError && thrown.code === 'unsupported'))
  );
}

/** The `code` of an error from holdfast, Node or a library. */
export function codeOf(error: unknown): unknown {
  return (error as { code?: unknown } | null | undefined)?.code;
}

/** A short rendering of any value, for an error message. */
export function inspectShort(value: unknown): string {
  // Before the text is cut, which could take off the @ that credentials are known by.
  const shown = typeof value === 'string' ? withoutCredentials(value) : value;
  return withoutCredentials(
    inspect(shown, { depth: 1, breakLength: Infinity, maxStringLength: 80, maxArrayLength: 5 }),
  );
}

function isError(thrown: unknown): thrown is Error {
  return thrown instanceof Error || types.isNativeError(thrown);
}

/** The readable reason in whatever was thrown. Never throws itself. */
export function errorMessage(thrown: unknown): string {
  try {
    if (typeof thrown === 'string') return thrown;
    if (isError(thrown)) return String(thrown.message || thrown.name);
    return `threw ${inspectShort(thrown)}`;
  } catch {
    return 'threw a value that cannot be shown';
  }
}

/** How many causes deep, and how many errors of an AggregateError, are told. */
const MAX_CAUSES = 4;
const MAX_AGGREGATED = 3;

/** What lies behind an error: the errors that it gathers, and its cause. Never throws itself. */
function innerErrorsOf(thrown: unknown): unknown[] {
  try {
    if (!isError(thrown)) return [];
    const { errors, cause, error, suppressed } = thrown as Error & Record<string, unknown>;
    // Some libraries, such as verror, make `cause` a method.
    const inner = [typeof cause === 'function' ? cause.call(thrown) : cause];
    if (thrown.name === 'SuppressedError') inner.push(suppressed, error);
    // Validation errors have `errors` too, which are no errors and may quote the user's data.
    const gathered = Array.isArray(errors) && thrown.name.endsWith('AggregateError') ? errors : [];
    return [...gathered, ...inner].filter((one) => one !== undefined && one !== null && one !== thrown);
  } catch {
    return [];
  }
}

/** Adds what lies behind an error, without which one like "fetch failed" or "AggregateError" says nothing. */
export function messageWithCauses(thrown: unknown, depth: number = MAX_CAUSES): string {
  const reason = errorMessage(thrown);
  const inner = depth > 0 ? innerErrorsOf(thrown) : [];
  const told = inner.slice(0, MAX_AGGREGATED).map((one) => messageWithCauses(one, depth - 1));
  const added = [...new Set(told)].filter((text) => !reason.includes(text));
  if (added.length === 0) return reason;
  const more = inner.length > told.length ? ` (and ${inner.length - told.length} more)` : '';
  return `${reason}: ${added.join('; ')}${more}`;
}

/** The stack of a thrown error, followed by those of the errors behind it. Never throws itself. */
export function stackOf(thrown: unknown, depth: number = MAX_CAUSES): string | undefined {
  try {
    if (!isError(thrown)) return undefined;
    const inner = depth > 0 ? innerErrorsOf(thrown).slice(0, MAX_AGGREGATED) : [];
    return [String(thrown.stack), ...inner.flatMap((one) => stackOf(one, depth - 1) ?? [])].join('\nCaused by: ');
  } catch {
    return undefined;
  }
}
