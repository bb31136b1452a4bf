import { HoldfastError } from '../util/errors.ts';
import * as opt from '../util/options.ts';
import type { Codec } from './codec.ts';
import { createQueue, DEFAULT_KEEP_MS, type Queue, type QueueOptions, queueRule, queueRules } from './queue.ts';
import { type RetryOptions, type RetryPolicy, retryRule } from './retry.ts';
import { type Schema, schemaRule } from './schema.ts';

/** A job or a message. `enqueue` takes an `Input`, and the handler gets an `Output`. */
export interface Definition<Input = never, Output = unknown> {
  readonly kind: 'job' | 'message';
  readonly name: string;
  readonly queue: Queue;
  readonly schema: Schema | undefined;
  /** Absent for JSON. */
  readonly codec: Codec | undefined;
  readonly reply: Schema | undefined;
  readonly result: Schema | undefined;
  /** In milliseconds. Absent for the default. */
  readonly keep: number | undefined;
  readonly retry: RetryPolicy;
  readonly timeout: number;
  /** For the type checker only. */
  readonly '~payload'?: (input: Input) => Output;
}

export interface Job<Input = never, Output = unknown, QueueName extends string = string>
  extends Definition<Input, Output> {
  readonly kind: 'job';
  readonly queue: Queue<QueueName>;
  readonly reply: undefined;
}

/** A job that has a result. The handler returns a `ResultInput`, and `producer.result` gives a `Result`. */
export interface JobWithResult<Input, Output, QueueName extends string, ResultInput, Result>
  extends Job<Input, Output, QueueName> {
  readonly result: Schema<ResultInput, Result>;
}

export interface Message<Input = never, Output = unknown> extends Definition<Input, Output> {
  readonly kind: 'message';
  readonly result: undefined;
}

/** A message that is answered. The handler returns a `ReplyInput`, and the requester gets a `Reply`. */
export interface Request<Input, Output, ReplyInput, Reply> extends Message<Input, Output> {
  readonly reply: Schema<ReplyInput, Reply>;
}

export const definitionRule: opt.Rule<Definition> = opt.objectWith(
  'kind',
  'a job or message from defineJob or defineMessage',
);

export interface JobOptions<Input, Output, QueueName extends string> {
  queue: Queue<QueueName>;
  /** Checks the payload when it is enqueued and when it is delivered. Without one, the payload is `unknown`. */
  schema?: Schema<Input, Output>;
  /** Overrides the queue's, field by field. */
  retry?: RetryOptions;
  timeout?: opt.Duration;
  /** Overrides the queue's. */
  keep?: opt.Duration;
}

const jobRules = {
  queue: queueRule,
  schema: schemaRule,
  result: schemaRule,
  retry: retryRule,
  timeout: opt.timeout,
  keep: opt.delay,
};

/**
 * Defines a job: a name and a JSON payload. Jobs can share a queue.
 * With `result`, what the handler returns is checked against that schema and stored for `producer.result`.
 */
export function defineJob<
  Input = unknown,
  Output = Input,
  QueueName extends string = string,
  ResultInput = unknown,
  Result = ResultInput,
>(
  name: string,
  options: JobOptions<Input, Output, QueueName> & { result: Schema<ResultInput, Result> },
): JobWithResult<Input, Output, QueueName, ResultInput, Result>;
export function defineJob<Input = unknown, Output = Input, QueueName extends string = string>(
  name: string,
  options: JobOptions<Input, Output, QueueName>,
): Job<Input, Output, QueueName>;
export function defineJob(name: string, options: unknown): Job {
  opt.parseValue('A job name', name, opt.identifier);
  const { schema, result, retry, timeout, ...rest } = opt.parseOptions(`Job ${name}`, options, jobRules);
  const queue = opt.required(`Job ${name}: queue`, rest.queue);
  const keep = rest.keep ?? queue.keep ?? (result && DEFAULT_KEEP_MS);
  if (result && keep === 0)
    throw new HoldfastError('invalid-option', `Job ${name}: keep is 0, so its result would be deleted at once`);
  return Object.freeze({
    kind: 'job',
    name,
    queue,
    schema,
    codec: undefined,
    reply: undefined,
    result,
    keep,
    retry: { ...queue.retry, ...retry },
    timeout: timeout ?? queue.timeout,
  });
}

export interface MessageOptions<Input, Output> extends QueueOptions {
  schema?: Schema<Input, Output>;
  /** Default: JSON. `raw` and `msgpack` come with holdfast. */
  codec?: Codec<Input> | Codec;
}

const messageRules = {
  schema: schemaRule,
  codec: opt.objectWith<Codec>('decode', 'a codec: { contentType, encode, decode }'),
  reply: schemaRule,
  ...queueRules,
};

/** Defines a message: a bare payload with headers, for peers that know no envelope. Its name is its queue's name. */
export function defineMessage<Input = unknown, Output = Input, ReplyInput = unknown, Reply = ReplyInput>(
  name: string,
  options: MessageOptions<Input, Output> & { reply: Schema<ReplyInput, Reply> },
): Request<Input, Output, ReplyInput, Reply>;
export function defineMessage<Input = unknown, Output = Input>(
  name: string,
  options?: MessageOptions<Input, Output>,
): Message<Input, Output>;
export function defineMessage(name: string, options?: unknown): Message {
  const { schema, codec, reply, ...settings } = opt.parseOptions(`Message ${name}`, options, messageRules);
  const queue = createQueue(
    name,
    { format: 'message', contentType: codec?.contentType ?? 'application/json' },
    settings,
  );
  return Object.freeze({
    kind: 'message',
    name,
    queue,
    schema,
    codec,
    reply,
    result: undefined,
    keep: queue.keep,
    retry: queue.retry,
    timeout: queue.timeout,
  });
}

/** A queue, a job or message that has one, or a queue's full name. */
export type QueueRef = Queue | Definition | string;

export const queueRefRule: opt.Rule<QueueRef> = {
  ...opt.either(opt.identifier, opt.either(queueRule, definitionRule)),
  accepts: "a queue, a message or a queue's name",
};

/** The queue behind a reference, or only its name if that is all that was given. */
export function queueOf(ref: QueueRef): Queue | string {
  return typeof ref === 'object' && 'kind' in ref ? ref.queue : ref;
}

export function queueNameOf(ref: QueueRef): string {
  const queue = queueOf(opt.parseValue('The queue', ref, queueRefRule));
  return typeof queue === 'string' ? queue : queue.name;
}

/** A message's definition brings its codec, which is needed to show its payloads. */
export function definitionOf(ref: QueueRef): Definition | undefined {
  return typeof ref === 'object' && 'kind' in ref ? ref : undefined;
}
