import type { Definition } from '../definitions/definition.ts';
import { type NewJob, NO_HEADERS } from '../definitions/job-record.ts';
import type { Limits } from '../definitions/limits.ts';
import { readHeaders } from '../formats/headers.ts';
import { CORRELATION_ID_HEADER } from '../formats/message.ts';
import type { Body } from '../util/body.ts';
import { HoldfastError } from '../util/errors.ts';
import { createJobId } from '../util/ids.ts';
import * as opt from '../util/options.ts';

/** The options of every way to send. */
export interface SendOptions {
  /** Names are lower-cased. Values are strings on one line. */
  headers?: Readonly<Record<string, string>>;
  correlationId?: string;
  /** Stops waiting for the backend. A job that was already on its way may still be stored. */
  signal?: AbortSignal;
}

export interface EnqueueManyOptions extends SendOptions {
  /** Holds the job for this long. */
  delay?: opt.Duration;
  /** Holds the job until this time. */
  runAt?: Date;
  /** From 0 to the queue's `maxPriority`; higher goes first. Default 0. */
  priority?: number;
}

export interface EnqueueOptions extends EnqueueManyOptions {
  /** While a job of this name with this key is waiting, held or running, nothing is stored and its id is returned. */
  unique?: string;
  /** Holds the job for `wait`, and replaces the one of this name with this key that has not started yet. */
  debounce?: { key: string; wait: opt.Duration };
}

export const sendRules = { headers: opt.record, correlationId: opt.identifier, signal: opt.abortSignal };
export const enqueueManyRules = { delay: opt.delay, runAt: opt.date, priority: opt.integer(0, 255), ...sendRules };
export const enqueueRules = {
  ...enqueueManyRules,
  unique: opt.text,
  debounce: opt.nested({ key: opt.text, wait: opt.delay }),
};

/** What the jobs of one call have in common. */
export type EnqueueSettings = Pick<
  NewJob,
  'headers' | 'correlationId' | 'priority' | 'deferrals' | 'enqueuedAt' | 'dueAt' | 'dueAtIsDate' | 'unique'
>;

export function resolveOptions(
  { kind, name, queue }: Definition,
  options: opt.Options<typeof enqueueRules>,
  limits: Limits,
  now: number,
): EnqueueSettings {
  const { delay, runAt, debounce, priority = 0 } = options;
  const invalidOption = (problem: string): HoldfastError =>
    new HoldfastError('invalid-option', `enqueue ${name}: ${problem}`);
  if (priority > queue.maxPriority) {
    throw invalidOption(
      `priority must be from 0 to ${queue.maxPriority}, the maxPriority of ${queue.name}, but got ${priority}`,
    );
  }
  if (runAt && delay !== undefined) throw invalidOption('give delay or runAt, not both');
  let dueAt = runAt ? Math.max(now, runAt.getTime()) : now + (delay ?? 0);
  if (dueAt - now > opt.MAX_DELAY_MS) throw invalidOption('runAt must be at most ten years from now');

  // Names hold no line break, so no two keys can run together.
  let unique: EnqueueSettings['unique'];
  if (options.unique !== undefined) unique = { key: `unique\n${name}\n${options.unique}`, replace: false };
  if (debounce) {
    if (unique || runAt || delay !== undefined)
      throw invalidOption('debounce cannot be combined with unique, delay or runAt');
    unique = { key: `debounce\n${name}\n${opt.required('debounce.key', debounce.key)}`, replace: true };
    dueAt = now + opt.required('debounce.wait', debounce.wait);
  }
  let headers = options.headers ? readHeaders(options.headers, limits.headerBytes) : NO_HEADERS;
  let { correlationId } = options;
  // A message has no envelope, so its correlation id is a header.
  if (kind === 'message' && correlationId !== undefined)
    headers = { ...headers, [CORRELATION_ID_HEADER]: correlationId };
  else if (kind === 'message') correlationId = headers[CORRELATION_ID_HEADER];
  return {
    headers,
    correlationId,
    priority,
    deferrals: 0,
    enqueuedAt: now,
    dueAt,
    dueAtIsDate: runAt !== undefined,
    unique,
  };
}

export function createJob(
  definition: Definition,
  body: Body,
  settings: EnqueueSettings,
  id: string = createJobId(),
): NewJob {
  const { headers, correlationId, priority, deferrals, enqueuedAt, dueAt, dueAtIsDate, unique } = settings;
  const deferred = deferrals > 0;
  return {
    id,
    name: definition.name,
    body,
    needsEnvelope: definition.kind === 'job',
    headers,
    correlationId,
    attempt: 1,
    deferrals,
    priority,
    basePriority: deferred ? 0 : priority,
    enqueuedDeferred: deferred,
    enqueuedAt,
    dueAt,
    dueAtIsDate,
    kind: deferred ? 'deferral' : undefined,
    unique,
    keep: definition.keep,
  };
}
