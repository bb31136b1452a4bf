export { createAdmin } from './admin/admin.ts';
export type * from './admin/types.ts';
export type * from './backends/backend.ts';
export type * from './backends/features.ts';
export { type Codec, raw } from './definitions/codec.ts';
export {
  type Definition,
  defineJob,
  defineMessage,
  type Job,
  type JobOptions,
  type JobWithResult,
  type Message,
  type MessageOptions,
  type QueueRef,
  type Request,
} from './definitions/definition.ts';
export type { Counters, Envelope, Headers, JobRecord, NewJob, UniqueKey } from './definitions/job-record.ts';
export type { Limits } from './definitions/limits.ts';
export { defineQueues, type Queue, type QueueOptions, type QueueSpec } from './definitions/queue.ts';
export type { ExponentialBackoff, RetryOptions } from './definitions/retry.ts';
export { type Schedule, type ScheduleInfo, type ScheduleOptions, schedule } from './definitions/schedule.ts';
export { type Schema, unchecked } from './definitions/schema.ts';
export type { DeadLetter, DeathCause } from './formats/dead-letter.ts';
export type { HeldJob, JobInfo } from './formats/job-info.ts';
export { parseJson, stringifyJson } from './formats/json.ts';
export { RETRY_COUNT_HEADER } from './formats/message.ts';
export type { EnqueueManyOptions, EnqueueOptions, SendOptions } from './producer/options.ts';
export { createProducer } from './producer/producer.ts';
export type * from './producer/types.ts';
export type { Body } from './util/body.ts';
export type { Clock } from './util/clock.ts';
export { type ErrorCode, FatalError, HoldfastError } from './util/errors.ts';
export type { Duration } from './util/options.ts';
export type { Context, DeferOptions, Recorded } from './worker/context.ts';
export type { JobEvent, RunEvent, WorkerEvents } from './worker/events.ts';
export {
  type BatchItem,
  type BatchOptions,
  type HandleOptions,
  type Handler,
  handle,
  handleBatch,
  type RateLimit,
  type RetriedDelivery,
  type RetryCopy,
  type RetrySlot,
} from './worker/handler.ts';
export type { Middleware } from './worker/invoke.ts';
export type { Logger } from './worker/logger.ts';
export type * from './worker/types.ts';
export { createWorker } from './worker/worker.ts';
