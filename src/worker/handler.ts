import type { Backend } from '../backends/backend.ts';
import { backendRule } from '../backends/errors.ts';
import { type Definition, definitionRule, type QueueRef, queueRefRule } from '../definitions/definition.ts';
import type { Headers } from '../definitions/job-record.ts';
import { type RetryOptions, type RetryPolicy, retryRule } from '../definitions/retry.ts';
import type { Schema } from '../definitions/schema.ts';
import { HoldfastError } from '../util/errors.ts';
import * as opt from '../util/options.ts';
import type { Context, Recorded } from './context.ts';

/** A copy on its way through the retry slot. No codec runs there, so the payload cannot be reached. */
export interface RetryCopy {
  /** For a job, the handler that gets it. For a message, the queue that it goes to. */
  name: string;
  headers: Record<string, string>;
}

/** The delivery that is being retried. */
export interface RetriedDelivery {
  readonly id: string;
  readonly name: string;
  readonly queue: string;
  readonly attempt: number;
  readonly headers: Headers;
  readonly body: Uint8Array;
}

export interface RetrySlot {
  /** Default: the worker's own. */
  backend?: Backend;
  /** Default: a queue of the same name. */
  to?: QueueRef;
  /** Edits the copy in place, or returns another. */
  // biome-ignore lint/suspicious/noConfusingVoidType: a function with no return statement must fit
  transform?: (copy: RetryCopy, delivery: RetriedDelivery) => RetryCopy | void;
}

export interface RateLimit<Payload> {
  /** At most this many starts in any span of `per`. */
  max: number;
  per: opt.Duration;
  /** Gives each key a limit of its own. */
  key?: (payload: Payload) => string;
}

export interface HandleOptions<Payload> {
  /** Overrides the job's and the queue's, field by field. */
  retry?: RetryOptions | ((payload: Payload) => RetryOptions);
  /** Overrides the job's and the queue's. */
  timeout?: opt.Duration;
  /** Where dead letters go. Default: the queue's own dead set. `'drop'` discards them with a warning. */
  deadLetter?: 'drop' | { backend?: Backend; to: QueueRef };
  /** Where the copy goes when a retry is due. Default: back to the same queue. */
  outRetry?: RetrySlot;
  /**
   * Jobs of this queue with the same key run one at a time and in order. A retried or deferred job gives up its place.
   * By default this makes the whole queue `exclusive`: one worker takes from it, and the others stand by.
   */
  key?: (payload: Payload) => string;
  /** Holds for this worker. Set `exclusive` on the queue to make it hold across workers. */
  rateLimit?: RateLimit<Payload>;
}

export interface BatchOptions<Payload> extends Omit<HandleOptions<Payload>, 'rateLimit'> {
  /** The most items in one call. Default 100. */
  size?: number;
  /** How long the first item waits for others. Default '20ms'. */
  wait?: opt.Duration;
  /** Counts calls, not items. */
  rateLimit?: Omit<RateLimit<Payload>, 'key'>;
}

export interface BatchItem<Payload> {
  readonly payload: Payload;
  readonly ctx: Context;
}

type KeyOf = (payload: unknown) => unknown;

/** A definition with the function that runs it, and every setting resolved. */
export interface Handler {
  readonly definition: Definition;
  /** Takes a payload and its context, or for a batch the items. */
  readonly run: (input: never, ctx: Context) => unknown;
  readonly retry: RetryPolicy;
  readonly retryFor: ((payload: unknown) => unknown) | undefined;
  readonly timeout: number;
  readonly deadLetter: HandleOptions<never>['deadLetter'];
  readonly outRetry: RetrySlot | undefined;
  readonly key: KeyOf | undefined;
  readonly rateLimit: { readonly max: number; readonly per: number; readonly key: KeyOf | undefined } | undefined;
  readonly batch: { readonly size: number; readonly wait: number } | undefined;
}

const destination = { backend: backendRule, to: queueRefRule };
const rate = { max: opt.integer(1), per: opt.positiveDuration };
const handleRules = {
  retry: opt.either(retryRule, opt.callback<(payload: unknown) => unknown>()),
  timeout: opt.timeout,
  deadLetter: opt.either(opt.oneOf('drop'), opt.nested(destination)),
  outRetry: opt.nested({ ...destination, transform: opt.callback<NonNullable<RetrySlot['transform']>>() }),
  key: opt.callback<KeyOf>(),
  rateLimit: opt.nested({ ...rate, key: opt.callback<KeyOf>() }),
};
const batchRules = { ...handleRules, rateLimit: opt.nested(rate), size: opt.integer(1, 10_000), wait: opt.delay };

type Literals = '' | 0 | 0n | false | [Literals] | { [key: string]: Literals };

/**
 * The last member allows nothing new. It keeps TypeScript from widening `'sent'` to `string`, or a tuple to an array,
 * in a handler that it checks before it knows the type of the result.
 */
type Returned<Result> = Result | Recorded | (Recorded & Literals);

/**
 * Pairs a job or message with the function that runs it. Returning means done; throwing means try again.
 * What it returns is the result of a job that has a `result`, or the answer to a message that has a `reply`.
 */
export function handle<Payload, Reply>(
  job: Definition<never, Payload> & { readonly [Key in 'reply' | 'result']: Schema<Reply, unknown> | undefined },
  run: (payload: Payload, ctx: Context) => Returned<NoInfer<Reply>> | Promise<Returned<NoInfer<Reply>>>,
  options?: HandleOptions<Payload>,
): Handler {
  const where = `handle(${opt.parseValue('handle: the job', job, definitionRule).name})`;
  return createHandler(where, job, run, opt.parseOptions(where, options, handleRules), undefined);
}

/** Runs many jobs in one call. Each item has its own `ctx`; a throw counts for those that recorded no outcome. */
export function handleBatch<Payload>(
  job: Definition<never, Payload>,
  run: (items: BatchItem<Payload>[]) => unknown,
  options?: BatchOptions<Payload>,
): Handler {
  const where = `handleBatch(${opt.parseValue('handleBatch: the job', job, definitionRule).name})`;
  if (job.reply) throw new HoldfastError('invalid-option', `${where}: a batch cannot answer requests; use handle`);
  if (job.result) throw new HoldfastError('invalid-option', `${where}: a batch cannot return results; use handle`);
  const { size = 100, wait = 20, ...settings } = opt.parseOptions(where, options, batchRules);
  return createHandler(where, job, run, settings, { size, wait });
}

function createHandler(
  where: string,
  definition: Definition,
  run: unknown,
  { retry, timeout = definition.timeout, deadLetter, outRetry, key, rateLimit }: opt.Options<typeof handleRules>,
  batch: Handler['batch'],
): Handler {
  return {
    definition,
    run: opt.parseValue(`${where}: the handler`, run, opt.callback<Handler['run']>()),
    retry: typeof retry === 'function' ? definition.retry : { ...definition.retry, ...retry },
    retryFor: typeof retry === 'function' ? retry : undefined,
    timeout,
    deadLetter:
      typeof deadLetter === 'object'
        ? { ...deadLetter, to: opt.required(`${where}: deadLetter.to`, deadLetter.to) }
        : deadLetter,
    outRetry,
    key,
    rateLimit: rateLimit && {
      max: opt.required(`${where}: rateLimit.max`, rateLimit.max),
      per: opt.required(`${where}: rateLimit.per`, rateLimit.per),
      key: rateLimit.key,
    },
    batch,
  };
}
