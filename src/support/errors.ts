import { inspect, types } from 'node:util';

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
  | 'request-failed';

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

// A registered symbol and not `instanceof`, so that a FatalError from a second copy of the package counts.
const FATAL = Symbol.for('holdfast.FatalError');

/** Throw this from a handler to make the job a dead letter at once, with no further attempt. */
export class FatalError extends Error {
  override readonly name: string = 'FatalError';
}
Object.defineProperty(FatalError.prototype, FATAL, { value: true });

export function isFatal(thrown: unknown): boolean {
  return types.isNativeError(thrown) && FATAL in thrown;
}

/** The `code` of an error from holdfast, Node or a library. */
export function codeOf(error: unknown): unknown {
  return (error as { code?: unknown } | null | undefined)?.code;
}

/** A short rendering of any value, for an error message. */
export function show(value: unknown): string {
  return inspect(value, { depth: 1, breakLength: Infinity, maxStringLength: 80, maxArrayLength: 5 });
}

/** The readable reason in whatever was thrown. Never throws itself. */
export function reasonOf(thrown: unknown): string {
  try {
    if (typeof thrown === 'string') return thrown;
    if (thrown instanceof Error || types.isNativeError(thrown)) return String(thrown.message || thrown.name);
    return `threw ${show(thrown)}`;
  } catch {
    return 'threw a value that cannot be shown';
  }
}

/** Adds what caused an error, without which one like "fetch failed" says nothing. */
export function fullReasonOf(thrown: unknown): string {
  const reason = reasonOf(thrown);
  const cause = types.isNativeError(thrown) && Object.getOwnPropertyDescriptor(thrown, 'cause')?.value;
  return cause && !reason.includes(reasonOf(cause)) ? `${reason}: ${reasonOf(cause)}` : reason;
}

/** The stack of a thrown error, followed by those of its first causes. Never throws itself. */
export function stackOf(thrown: unknown, causes = 3): string | undefined {
  try {
    if (!types.isNativeError(thrown)) return undefined;
    const cause = causes > 0 ? stackOf(thrown.cause, causes - 1) : undefined;
    return cause === undefined ? String(thrown.stack) : `${thrown.stack}\nCaused by: ${cause}`;
  } catch {
    return undefined;
  }
}
