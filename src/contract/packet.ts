/** Bytes. A string stands for its UTF-8 encoding, which spares JSON a round trip through a buffer. */
export type Body = string | Uint8Array;

/** Names are in lower case. */
export type Headers = Readonly<Record<string, string>>;

export const NO_HEADERS: Headers = Object.freeze({});

/** What a backend stores and delivers. It never looks inside the body. */
export interface Packet {
  readonly id: string;
  /** The job's or message's name. */
  readonly name: string;
  readonly body: Body;
  readonly headers: Headers;
  /** Higher goes first; from 0 to the queue's `maxPriority`. */
  readonly priority: number;
  /** Milliseconds since the epoch. */
  readonly enqueuedAt: number;
  /** The packet is held until this time, and never delivered before it. A delivery has 0 for "when it was enqueued". */
  readonly dueAt: number;
}

/** A packet on its way into a backend. */
export interface Outgoing extends Packet {
  /** `dead` goes to the queue's dead set. A `deferral` is held like any other, but may be rounded differently. */
  readonly kind?: 'dead' | 'deferral' | undefined;
  /**
   * `dueAt` is a date that somebody chose. Otherwise the packet is held for a span of time, from now until `dueAt`,
   * and that span must not grow if the system's clock is set back.
   */
  readonly dueAtIsDate?: boolean | undefined;
  /**
   * Needs the `unique` capability. While a packet with this key is ready, held or running, the new one is not stored.
   * With `replace` it is stored, and the older one is removed unless it is running.
   */
  readonly unique?: { readonly key: string; readonly replace: boolean } | undefined;
  /** A job's counters, for a backend that shows them to people beside the body. */
  readonly counters?: { readonly attempt: number; readonly deferrals: number } | undefined;
}

// `fatal` refuses bad UTF-8, which would otherwise reach a handler with its text silently changed.
const utf8 = new TextDecoder('utf-8', { fatal: true });

export function textOf(body: Body): string {
  return typeof body === 'string' ? body : utf8.decode(body);
}

export function bytesOf(body: Body): Buffer {
  if (typeof body === 'string') return Buffer.from(body);
  return Buffer.isBuffer(body) ? body : Buffer.from(body.buffer, body.byteOffset, body.byteLength);
}

export function isLargerThan(body: Body, bytes: number): boolean {
  // A UTF-16 unit takes at most three bytes, so most bodies need no counting.
  return body.length * 3 > bytes && Buffer.byteLength(body) > bytes;
}

/** A copy of `headers` without the named ones. */
export function without(headers: Headers, names: readonly string[]): Headers {
  if (!names.some((name) => name in headers)) return headers;
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !names.includes(name)));
}
