import { HoldfastError } from '../util/errors.ts';
import * as opt from '../util/options.ts';
import { DEFAULT_RETRY, type RetryOptions, type RetryPolicy, retryRule } from './retry.ts';

export interface QueueOptions {
  /** How many handlers run at once in each worker. Default 16. */
  concurrency?: number;
  /**
   * How many jobs a worker takes at once, the running ones included. By default it follows the handlers' pace:
   * quick jobs are read ahead, and slow ones are left for other workers.
   */
  prefetch?: number;
  /** The highest priority, which deferred jobs return at. 0 turns priorities off. Default 10. */
  maxPriority?: number;
  retry?: RetryOptions;
  /** How long a handler may run before its signal aborts and the attempt counts as failed. Default '15m'. */
  timeout?: opt.Duration;
  /** Discards a job that has been ready for longer than this. By default jobs wait for ever. */
  messageTtl?: opt.Duration;
  /**
   * Lets one worker at a time take from this queue while the others stand by, so that keys, rate limits and
   * `concurrency` hold across all of them. Default: true if one of its handlers has a `key`.
   */
  exclusive?: boolean;
  /**
   * How long the record of a job stays once it is done, dropped or cancelled. 0 deletes it at once. By default it stays
   * for 24 hours, but only among its queue's newest 10,000 unless the job has a `result`. Brokers keep no records.
   */
  keep?: opt.Duration;
}

/** What a backend knows about a queue. */
export interface QueueSpec {
  readonly name: string;
  /** 0 means that the queue has no priorities. */
  readonly maxPriority: number;
  /** A job that has been due for longer than this many milliseconds is discarded. */
  readonly messageTtl: number | undefined;
  readonly format: 'job' | 'message';
  readonly contentType: string;
}

/** How long a finished job's record stays by default. */
export const DEFAULT_KEEP_MS = 86_400_000;

export interface Queue<Name extends string = string> extends QueueSpec {
  /** The full name, with its prefix. */
  readonly name: Name;
  readonly concurrency: number;
  readonly prefetch: number | undefined;
  readonly retry: RetryPolicy;
  readonly timeout: number;
  readonly exclusive: boolean | undefined;
  readonly keep: number | undefined;
}

export const queueRules = {
  concurrency: opt.integer(1, 65_535),
  prefetch: opt.integer(1, 65_535),
  maxPriority: opt.integer(0, 255),
  retry: retryRule,
  timeout: opt.timeout,
  messageTtl: opt.positiveDuration,
  exclusive: opt.flag,
  keep: opt.delay,
};

export const queueRule: opt.Rule<Queue> = opt.objectWith('maxPriority', 'a queue from defineQueues');

export function createQueue<Name extends string>(
  name: Name,
  wire: Pick<QueueSpec, 'format' | 'contentType'>,
  options: opt.Options<typeof queueRules>,
): Queue<Name> {
  opt.parseValue('A queue name', name, opt.identifier);
  const { prefetch, maxPriority = 10, timeout = 900_000, messageTtl, exclusive, keep } = options;
  const concurrency = options.concurrency ?? Math.min(16, prefetch ?? 16);
  if (prefetch !== undefined && prefetch < concurrency) {
    const problem = `prefetch (${prefetch}) counts the running jobs, so it must be at least concurrency (${concurrency})`;
    throw new HoldfastError('invalid-option', `Queue ${name}: ${problem}`);
  }
  const retry = { ...DEFAULT_RETRY, ...options.retry };
  return Object.freeze({
    name,
    ...wire,
    concurrency,
    prefetch,
    maxPriority,
    retry,
    timeout,
    messageTtl,
    exclusive,
    keep,
  });
}

type NamedQueueOptions = QueueOptions & {
  /** The name in the backend, before the prefix. Default: the key. */
  name?: string;
};

type OwnName<Key, Options> = Options extends { name: infer Name extends string } ? Name : Key & string;
type FullName<Prefix extends string, Name extends string> = Prefix extends '' ? Name : `${Prefix}.${Name}`;
type NoOthers<Set> = {
  [Key in keyof Set]: { [Name in Exclude<keyof Set[Key], keyof NamedQueueOptions>]: { noSuchQueueOption: Name } };
};

/** Defines the queues of one application. With `prefix: 'shop'`, the key `emails` names the queue `shop.emails`. */
export function defineQueues<const Set extends Record<string, NamedQueueOptions>, const Prefix extends string = ''>(
  queues: Set & NoOthers<Set>,
  options?: { prefix?: Prefix },
): { readonly [Key in keyof Set]: Queue<FullName<Prefix, OwnName<Key, Set[Key]>>> } {
  const { prefix } = opt.parseOptions('defineQueues', options, { prefix: opt.either(opt.identifier, opt.oneOf('')) });
  const names = new Set<string>();
  const entries = Object.entries(opt.parseValue('defineQueues: queues', queues, opt.record)).map(([key, given]) => {
    const { name = key, ...settings } = opt.parseOptions(`Queue ${key}`, given, {
      name: opt.identifier,
      ...queueRules,
    });
    if (names.has(name)) throw new HoldfastError('invalid-option', `defineQueues: two queues are named ${name}`);
    names.add(name);
    const fullName = prefix ? `${prefix}.${name}` : name;
    return [key, createQueue(fullName, { format: 'job', contentType: 'application/json' }, settings)];
  });
  return Object.freeze(Object.fromEntries(entries));
}
