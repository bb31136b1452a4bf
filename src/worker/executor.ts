// What happens to a delivery, from top to bottom: it is read, it runs, and it is settled by its outcome.
// When it runs is up to the lane. On every path, a successor is durable before the original is let go.
import type { Delivery, Outgoing, Reply } from '../contract/index.ts';
import type { Queue } from '../definitions/queue.ts';
import { DEFAULT_RETRY, retryRule } from '../definitions/retry.ts';
import { validate } from '../definitions/schema.ts';
import type { DeathCause } from '../formats/dead-letter.ts';
import type { Format, Reading } from '../formats/format.ts';
import { headerBytes } from '../formats/headers.ts';
import { formats } from '../formats/index.ts';
import { readAny } from '../formats/job-info.ts';
import { encodePayload } from '../formats/payload.ts';
import { abortable, withTimeout } from '../util/async.ts';
import { inCleanContext } from '../util/clean-context.ts';
import { errorMessage } from '../util/errors.ts';
import { matching, parseValue } from '../util/options.ts';
import { truncate } from '../util/text.ts';
import { ActiveJob, type Outcome } from './active-job.ts';
import { Burial, type Dying } from './burial.ts';
import type { Completer } from './completer.ts';
import type { WorkerConfig } from './config.ts';
import { hasDestination, readDestination, throughRetrySlot } from './forwarding.ts';
import type { Handler } from './handler.ts';
import { invoke } from './invoke.ts';
import { MAX_CRASHES } from './isolation-lock.ts';

/** Beyond a producer's limit, headers have what holdfast and brokers add. */
const ADDED_HEADER_BYTES = 16 * 1024;

const keyRule = matching<string>('a string', (key) => typeof key === 'string');

/** What is left of a read once an asynchronous schema has answered. Nothing is settled unless this is called. */
export type RestOfRead = () => ActiveJob | undefined;

export class Executor {
  readonly #setup: WorkerConfig;
  readonly #queue: Queue;
  readonly #format: Format;
  readonly #handlers: ReadonlyMap<string, Handler>;
  readonly #settler: Completer;
  readonly #burial: Burial;
  /** With one handler, its `deadLetter` also covers what is too broken to name a handler. */
  readonly #onlyHandler: Handler | undefined;

  constructor(setup: WorkerConfig, queue: Queue, handlers: readonly Handler[], settler: Completer) {
    this.#setup = setup;
    this.#queue = queue;
    this.#format = formats[queue.format];
    this.#handlers = new Map(handlers.map((handler) => [handler.definition.name, handler]));
    this.#settler = settler;
    this.#burial = new Burial(setup, queue, settler);
    this.#onlyHandler = handlers.length === 1 ? handlers[0] : undefined;
  }

  /** Gives a task that is ready to run, or settles the delivery and gives nothing. Never throws or rejects. */
  read(delivery: Delivery): ActiveJob | undefined | Promise<RestOfRead> {
    const { packet, fault } = delivery;
    const { limits } = this.#setup;
    if (fault) return this.#bury({ delivery, handler: this.#onlyHandler }, fault.cause, fault.reason);
    if (hasDestination(packet)) return this.#forward(delivery);

    let reading: Reading;
    try {
      if (headerBytes(packet.headers) > limits.headerBytes + ADDED_HEADER_BYTES)
        throw new Error('the headers are too large');
      reading = this.#format.read(packet, limits);
    } catch (error) {
      const reason = this.#queue.format === 'job' ? 'malformed envelope' : errorMessage(error);
      return this.#bury({ delivery, handler: this.#onlyHandler }, 'decode', reason, error);
    }

    const handler = this.#queue.format === 'job' ? this.#handlers.get(reading.name) : this.#onlyHandler;
    if (!handler)
      return this.#bury({ delivery, reading }, 'no-handler', `this worker has no handler for ${reading.name}`);

    try {
      const { definition } = handler;
      const payload = validate(definition.schema, this.#format.payload(packet, reading, definition, limits));
      if (!(payload instanceof Promise)) return this.#prepare(new ActiveJob(delivery, reading, handler, payload));
      return withTimeout(handler.timeout, abortable(payload, this.#settler.givenUp), () => {
        throw new Error(`its schema did not answer within the timeout of ${handler.timeout} ms`);
      }).then(
        (value) => () => this.#prepare(new ActiveJob(delivery, reading, handler, value)),
        (error) => () => this.#bury({ delivery, reading, handler }, 'decode', errorMessage(error)),
      );
    } catch (error) {
      return this.#bury({ delivery, reading, handler }, 'decode', errorMessage(error));
    }
  }

  /** Asks the handler's own functions about the payload. A failure there counts as a failure of the handler. */
  #prepare(task: ActiveJob): ActiveJob | undefined {
    const { retryFor, key, rateLimit } = task.handler;
    if (this.dropIfExpired(task)) return undefined;
    try {
      if (retryFor) task.retry = { ...task.retry, ...parseValue("retry's result", retryFor(task.payload), retryRule) };
      if (key) task.key = parseValue("key's result", key(task.payload), keyRule);
      if (rateLimit?.key) task.rateKey = parseValue("rateLimit.key's result", rateLimit.key(task.payload), keyRule);
      return task;
    } catch (error) {
      task.recordError(error);
      this.settle(task, 0);
      return undefined;
    }
  }

  /** Drops a task that has passed its queue's `messageTtl`, or will have by `time`. */
  dropIfExpired(task: ActiveJob, time?: number): boolean {
    const { messageTtl } = this.#queue;
    const { backend, clock } = this.#setup;
    if (messageTtl === undefined || backend.capabilities.expiry) return false;
    if ((time ?? clock.now()) - task.delivery.packet.dueAt <= messageTtl) return false;
    task.record({ kind: 'drop', reason: `it could not start within the queue's messageTtl of ${messageTtl} ms` });
    this.settle(task, 0);
    return true;
  }

  run(task: ActiveJob, ended: (task: ActiveJob) => void): void {
    const { reporter, middleware } = this.#setup;
    if (task.batch) for (const member of task.batch) reporter.started(member);
    else reporter.started(task);
    inCleanContext(() => invoke(task, middleware, ended));
  }

  settle(task: ActiveJob, duration: number): void {
    if (task.outcome || task.delivery.answer) inCleanContext(() => this.#settleOutcome(task, duration));
    else {
      task.delivery.finish();
      this.#setup.reporter.done(task, duration);
    }
  }

  #settleOutcome(task: ActiveJob, duration: number): void {
    const { delivery } = task;
    const outcome = task.outcome as Outcome;
    const { reporter } = this.#setup;
    if (delivery.answer) this.#settler.track(this.#answer(task, duration, delivery.answer));
    else if (outcome.kind === 'drop') {
      delivery.finish();
      reporter.dropped(task, duration, outcome.reason);
    } else if (outcome.kind === 'defer') this.#settler.track(this.#defer(task, duration, outcome));
    else if (outcome.kind === 'fail') this.#bury(task, 'fatal', outcome.reason, outcome.error, duration);
    else if (task.reading.attempt >= task.retry.maxAttempts)
      this.#bury(task, 'exhausted', outcome.reason, outcome.error, duration);
    else this.#settler.track(this.#retry(task, duration, outcome));
  }

  /** Holds a task that a rate limit or a rest keeps from starting. No counter changes. */
  postpone(task: ActiveJob, delay: number): void {
    const { delivery } = task;
    const dueAt = this.#setup.clock.now() + delay;
    if (this.dropIfExpired(task, dueAt)) return;
    this.#settler.track(this.#hold(task, { ...delivery.packet, dueAt }));
  }

  /** Gives up a delivery that keeps killing its process, and runs none of the application's code on it. */
  crashed(delivery: Delivery): undefined {
    const { reading } = readAny(delivery.packet, this.#onlyHandler?.definition, this.#setup.limits);
    const handler = this.#handlers.get(reading.name) ?? this.#onlyHandler;
    const reason = `its worker died ${MAX_CRASHES} times while running it, the last times with no other job`;
    this.#bury({ delivery, reading, handler }, 'crashed', reason);
  }

  async #retry(task: ActiveJob, duration: number, outcome: Outcome & { kind: 'retry' }): Promise<void> {
    const { delivery, reading } = task;
    const { backend, clock, limits, reporter } = this.#setup;
    // A broken backoff or transform must not cost the job its retry, so each falls back to doing without.
    let delay: number;
    try {
      delay = outcome.delay ?? task.retry.backoff(reading.attempt, outcome.error);
    } catch (error) {
      reporter.problem(`The backoff of ${reading.name} failed, so the default is used`, error);
      delay = DEFAULT_RETRY.backoff(reading.attempt, outcome.error);
    }
    const next = { ...reading, attempt: reading.attempt + 1, priority: reading.basePriority };
    let copy = this.#format.copy(delivery.packet, reading, next, clock.now() + delay);
    try {
      copy = throughRetrySlot(task, copy, backend, limits.headerBytes + ADDED_HEADER_BYTES);
    } catch (error) {
      reporter.problem(`The outRetry transform of ${reading.name} failed, so the copy is not edited`, error);
      copy = throughRetrySlot(task, copy, backend, Infinity, false);
    }
    if (await this.#hold(task, copy, duration)) reporter.retried(task, duration, outcome.reason, outcome.error, delay);
  }

  async #defer(task: ActiveJob, duration: number, { delay, reason }: Outcome & { kind: 'defer' }): Promise<void> {
    const { delivery, reading } = task;
    const next = { ...reading, deferrals: reading.deferrals + 1, priority: this.#queue.maxPriority };
    const copy = this.#format.copy(delivery.packet, reading, next, this.#setup.clock.now() + delay);
    if (await this.#hold(task, copy, duration)) this.#setup.reporter.deferred(task, duration, reason, delay);
  }

  /** Resolves with whether the copy was stored. One that can never be stored makes its job a dead letter. */
  #hold(task: ActiveJob, copy: Outgoing, duration = 0): Promise<boolean> {
    return this.#settler.replace(task.delivery, copy, (refusal) => {
      const reason = `it cannot be held: ${errorMessage(refusal)}${task.outcome ? ` (after: ${task.outcome.reason})` : ''}`;
      const error = task.outcome?.kind === 'retry' ? task.outcome.error : undefined;
      this.#bury(task, 'fatal', reason, error, duration);
    });
  }

  /** A request gets one attempt: its sender is waiting, and decides whether to ask again. */
  async #answer(task: ActiveJob, duration: number, answer: (answer: Reply) => void): Promise<void> {
    const { reply, codec } = task.handler.definition;
    try {
      if (!task.outcome) answer({ body: await encodePayload(task.result ?? null, reply, codec, this.#setup.limits) });
    } catch (error) {
      task.recordError(new Error(`its reply is not valid: ${errorMessage(error)}`));
    }
    task.delivery.finish();
    if (!task.outcome) return this.#setup.reporter.done(task, duration);
    answer({ error: truncate(task.outcome.reason, 1000) });
    this.#setup.reporter.dropped(task, duration, `the request failed: ${task.outcome.reason}`);
  }

  #forward(delivery: Delivery): undefined {
    const { packet, dead, destination } = readDestination(delivery.packet, this.#handlers, this.#setup.backend);
    const keepHere = (): Promise<boolean> =>
      this.#settler.replace(delivery, dead ? { ...packet, kind: 'dead' } : packet);
    const refused = (refusal: unknown): unknown => {
      if (dead) return keepHere();
      const { reading } = readAny(packet, destination?.handler.definition);
      const dying = { delivery, packet, reading, handler: destination?.handler };
      return this.#bury(dying, 'fatal', `it cannot be sent to ${destination?.queue.name}: ${errorMessage(refusal)}`);
    };
    if (destination) this.#settler.track(this.#settler.forward(delivery, packet, destination, refused));
    else this.#settler.track(keepHere());
  }

  #bury(dying: Dying, cause: DeathCause, reason: string, error?: unknown, duration = 0): undefined {
    dying.delivery.answer?.({ error: truncate(reason, 1000) });
    this.#settler.track(inCleanContext(() => this.#burial.bury(dying, { cause, reason, error, duration })));
  }
}
