import type { Body } from '../util/body.ts';

/** Names are in lower case. */
export type Headers = Readonly<Record<string, string>>;

export const NO_HEADERS: Headers = Object.freeze({});

/** A copy of `headers` without the named ones. */
export function without(headers: Headers, names: readonly string[]): Headers {
  if (!names.some((name) => name in headers)) return headers;
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !names.includes(name)));
}

/** What changes from one round of a job to the next. */
export interface Counters {
  /** From 1. */
  readonly attempt: number;
  readonly deferrals: number;
  /** The priority of this round, from 0 to the queue's `maxPriority`. Higher goes first. */
  readonly priority: number;
  /** The priority that the job was enqueued with. A retry returns to it after a deferral has raised `priority`. */
  readonly basePriority: number;
  /** The first deferral came from `producer.defer`. The envelope's count leaves that one out. */
  readonly enqueuedDeferred: boolean;
}

/** The fields of a job's envelope. */
export interface Envelope extends Counters {
  readonly id: string;
  readonly name: string;
  readonly enqueuedAt: number;
  readonly correlationId: string | undefined;
  readonly payload: unknown;
}

/** A job or a message, in the one form that the core and every backend share. Times are milliseconds since the epoch. */
export interface JobRecord extends Counters {
  readonly id: string;
  readonly name: string;
  readonly body: Body;
  /**
   * True if `body` is a job's payload alone, which gets its envelope when it goes to a broker. Otherwise `body` is what
   * travels on the wire: a message's payload, or a job's whole envelope with any fields that other programs have added.
   */
  readonly needsEnvelope: boolean;
  /** Saves parsing `body` again, if it has been read as an envelope. It is `null` if the body turned out to be none. */
  readonly envelope?: Envelope | null | undefined;
  readonly headers: Headers;
  readonly correlationId: string | undefined;
  readonly enqueuedAt: number;
  /** The job is never delivered before this time. A delivery may have 0, which stands for `enqueuedAt`. */
  readonly dueAt: number;
}

export interface UniqueKey {
  readonly key: string;
  /** Whether the new job takes the place of the one that has the key. If not, the new one is left out. */
  readonly replace: boolean;
}

/** A job on its way into a backend. */
export interface NewJob extends JobRecord {
  /** `dead` goes to the queue's dead set. A `deferral` is held like any other job, but may be rounded differently. */
  readonly kind?: 'dead' | 'deferral' | undefined;
  /**
   * `dueAt` is a date that somebody chose. Otherwise the job is held for a span of time, from now until `dueAt`,
   * and that span must not grow if the system's clock is set back.
   */
  readonly dueAtIsDate?: boolean | undefined;
  /** Only for a backend that has `records`. A job has its key while it is ready, held or running. */
  readonly unique?: UniqueKey | undefined;
  /** How many milliseconds the record stays if the job is cancelled. A worker has its own definition to go by. */
  readonly keep?: number | undefined;
}
