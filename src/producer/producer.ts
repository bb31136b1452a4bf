import type { Backend } from '../backends/backend.ts';
import { backendRule, recordsOf, unsupported } from '../backends/errors.ts';
import { type Definition, definitionRule } from '../definitions/definition.ts';
import type { NewJob } from '../definitions/job-record.ts';
import { DEFAULT_LIMITS, limitRules } from '../definitions/limits.ts';
import { queueRule } from '../definitions/queue.ts';
import { validate } from '../definitions/schema.ts';
import { decodePayload, encodePayload } from '../formats/payload.ts';
import { abortable, andThen, type MaybePromise, noop } from '../util/async.ts';
import type { Body } from '../util/body.ts';
import { systemClock } from '../util/clock.ts';
import { errorMessage, HoldfastError } from '../util/errors.ts';
import * as opt from '../util/options.ts';
import { BulkBudget } from './bulk-budget.ts';
import {
  createJob,
  type EnqueueSettings,
  enqueueManyRules,
  enqueueRules,
  resolveOptions,
  sendRules,
} from './options.ts';
import { ResultPoller, readResult } from './results.ts';
import type { Producer, ProducerLimits, ProducerMiddleware, ProducerOptions, ResultOptions } from './types.ts';

type Options = opt.Options<typeof enqueueRules>;

const producerRules = {
  backend: backendRule,
  queues: opt.record,
  middleware: opt.listOf(opt.callback<ProducerMiddleware>()),
  limits: opt.nested({ ...limitRules, pendingJobs: opt.integer(1), pendingBytes: opt.integer(1) }),
};
const requestRules = { timeout: opt.timeout, headers: sendRules.headers, signal: sendRules.signal };
const resultRules = { timeout: opt.timeout, signal: sendRules.signal };
const DEFAULT_WAIT_MS = 30_000;
const payloadsRule = opt.matching<Iterable<unknown>>(
  'an array or another iterable',
  (value) => typeof value === 'object' && value !== null && Symbol.iterator in value,
);

/** Creates a producer. It does no I/O until its first call, and needs no closing apart from its backend. */
export function createProducer<QueueName extends string = string>(
  options: ProducerOptions<QueueName>,
): Producer<QueueName> {
  const { queues, middleware = [], ...read } = opt.parseOptions('createProducer', options, producerRules);
  const backend: Backend = opt.required('createProducer: backend', read.backend);
  const limits: ProducerLimits = { ...DEFAULT_LIMITS, pendingJobs: 100_000, pendingBytes: 64 << 20, ...read.limits };
  const clock = backend.clock ?? systemClock;
  const known = queues && Object.values(queues).map((queue) => opt.parseValue('Each of queues', queue, queueRule).name);
  let poller: ResultPoller | undefined;
  let pendingJobs = 0;
  let pendingBytes = 0;

  /** Every call goes through here: checks, then middleware, then `send`. */
  function prepare<T>(
    definition: Definition,
    payloads: readonly unknown[],
    given: Options,
    send: (settings: EnqueueSettings) => T,
  ): T {
    const { kind, name, queue } = opt.parseValue('The job to enqueue', definition, definitionRule);
    if (kind === 'job' && known?.includes(queue.name) === false) {
      throw new HoldfastError(
        'invalid-option',
        `${name} belongs to ${queue.name}, which is not one of this producer's queues`,
      );
    }
    if (given.unique !== undefined || given.debounce) recordsOf(backend, 'keep jobs unique or debounce them');
    given.signal?.throwIfAborted();
    if (middleware.length === 0) return send(resolveOptions(definition, given, limits, clock.now()));
    const sending = { backend, definition, payloads, headers: { ...given.headers } as Record<string, string> };
    const last = (): T => send(resolveOptions(definition, { ...given, headers: sending.headers }, limits, clock.now()));
    return middleware.reduceRight((next, wrap) => () => wrap(sending, next), last)();
  }

  function encode(definition: Definition, payload: unknown, index?: number): MaybePromise<Body> {
    try {
      const body = encodePayload(payload, definition.schema, definition.codec, limits);
      return body instanceof Promise ? body.catch((error) => throwInvalidPayload(definition, error, index)) : body;
    } catch (error) {
      return throwInvalidPayload(definition, error, index);
    }
  }

  /** Counts jobs as pending until `send` settles, so that an unreachable backend cannot take all memory. */
  function track<T, U>(jobs: readonly NewJob[], send: () => Promise<T>, then: (sent: T) => U): Promise<U> {
    if (pendingJobs >= limits.pendingJobs || pendingBytes >= limits.pendingBytes) {
      const load = `${pendingJobs} jobs (${pendingBytes} bytes) are already waiting for the ${backend.name} backend`;
      throw new HoldfastError('limit', `${load}. Await earlier calls, or raise limits.pendingJobs and pendingBytes`);
    }
    let bytes = 0;
    for (const job of jobs) bytes += job.body.length;
    const sending = send();
    pendingJobs += jobs.length;
    pendingBytes += bytes;
    const untrack = (): void => {
      pendingJobs -= jobs.length;
      pendingBytes -= bytes;
    };
    // Not an async function: on this path each extra promise shows in the rate.
    return sending.then(
      (sent) => {
        untrack();
        return then(sent);
      },
      (error: unknown) => {
        untrack();
        throw error;
      },
    );
  }

  /** Resolves with the id under which the first job is stored. */
  function store({ queue }: Definition, jobs: readonly NewJob[], signal?: AbortSignal): Promise<string> {
    const firstId = (ids: readonly string[] | undefined): string => ids?.[0] ?? (jobs[0] as NewJob).id;
    return abortable(
      track(jobs, () => backend.enqueue(queue, jobs, signal), firstId),
      signal,
    );
  }

  function storeOne(
    definition: Definition,
    payload: unknown,
    settings: EnqueueSettings,
    signal?: AbortSignal,
  ): MaybePromise<string> {
    return andThen(encode(definition, payload), (body) =>
      store(definition, [createJob(definition, body, settings)], signal),
    );
  }

  return {
    async enqueue(definition, payload, options) {
      const given = opt.parseOptions('enqueue', options, enqueueRules);
      return await prepare(definition, [payload], given, (settings) =>
        storeOne(definition, payload, settings, given.signal),
      );
    },

    async enqueueMany(definition, iterable, options) {
      const given = opt.parseOptions('enqueueMany', options, enqueueManyRules);
      const budget = new BulkBudget();
      const payloads = Array.from(opt.parseValue('enqueueMany: payloads', iterable, payloadsRule), budget.countJob);
      return await prepare(definition, payloads, given, async (settings) => {
        const jobs: NewJob[] = [];
        for (const payload of payloads) {
          const encoding = encode(definition, payload, jobs.length);
          const body = encoding instanceof Promise ? await encoding : encoding;
          budget.countBody(body);
          jobs.push(createJob(definition, body, settings));
        }
        if (jobs.length > 0) await store(definition, jobs, given.signal);
        return jobs.map((job) => job.id);
      });
    },

    async defer(definition, payload, delay, options) {
      const given = {
        ...opt.parseOptions('defer', options, sendRules),
        delay: opt.parseValue('defer: delay', delay, opt.delay),
      };
      return await prepare(definition, [payload], given, (settings) => {
        const deferred = { ...settings, deferrals: 1, priority: definition.queue.maxPriority };
        return storeOne(definition, payload, deferred, given.signal);
      });
    },

    enqueueInTransaction(definition, payload, options) {
      return prepare(
        definition,
        [payload],
        opt.parseOptions('enqueueInTransaction', options, enqueueRules),
        (settings) => {
          if (!backend.transactions) {
            throw unsupported(backend, 'join your transaction. That needs sqlite(db), given your own connection');
          }
          const body = encode(definition, payload);
          if (body instanceof Promise) {
            body.catch(noop);
            const problem = 'its schema is asynchronous, and a better-sqlite3 transaction cannot wait';
            throw new HoldfastError('unsupported', `Cannot enqueue ${definition.name} in a transaction: ${problem}`);
          }
          const job = createJob(definition, body, settings);
          return backend.transactions.enqueue(definition.queue, [job])?.[0] ?? job.id;
        },
      );
    },

    async result(definition: Definition, id: string, options?: ResultOptions) {
      const { name, queue, keep } = opt.parseValue('result: the job', definition, definitionRule);
      if (keep === 0)
        throw new HoldfastError('invalid-option', `result: ${name} has keep: 0, so nothing tells how it ended`);
      const { timeout = DEFAULT_WAIT_MS, signal } = opt.parseOptions('result', options, resultRules);
      poller ??= new ResultPoller(recordsOf(backend, "tell a job's result"));
      const status = await poller.waitForEnd(
        queue.name,
        opt.parseValue('result: the id', id, opt.text),
        timeout,
        signal,
      );
      return (await readResult(definition, id, status, limits)) as never;
    },

    async request(definition, payload, options) {
      const given = opt.parseOptions('request', options, requestRules);
      return await prepare(definition, [payload], given, async (settings) => {
        const { rpc } = backend;
        if (!rpc) throw unsupported(backend, 'carry a reply. Requests need zmqRpc');
        const { name, queue, codec, reply } = definition;
        const job = createJob(definition, await encode(definition, payload), settings);
        const replied = await abortable(
          track(
            [job],
            () => rpc.request(queue, job, given.timeout ?? DEFAULT_WAIT_MS, given.signal),
            (received) => received,
          ),
          given.signal,
        );
        if ('error' in replied)
          throw new HoldfastError('request-failed', `The handler of ${name} failed: ${replied.error}`);
        try {
          return (await validate(reply, decodePayload(replied.body, codec, limits))) as never;
        } catch (cause) {
          throw new HoldfastError('invalid-payload', `The reply to ${name} is not valid: ${errorMessage(cause)}`, {
            cause,
          });
        }
      });
    },
  };
}

function throwInvalidPayload({ name }: Definition, cause: unknown, index: number | undefined): never {
  const which = index === undefined ? name : `${name} (item ${index})`;
  const known = cause instanceof HoldfastError;
  throw new HoldfastError(known ? cause.code : 'invalid-payload', `Cannot enqueue ${which}: ${errorMessage(cause)}`, {
    cause,
    item: index,
  });
}
