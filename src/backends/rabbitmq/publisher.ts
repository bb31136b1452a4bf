import { performance } from 'node:perf_hooks';
import type { ConfirmChannel, Message } from 'amqplib';
import { noop, withTimeout } from '../../util/async.ts';
import { DeadlineTimer, monotonicClock } from '../../util/clock.ts';
import { codeOf, type ErrorCode, errorMessage, HoldfastError } from '../../util/errors.ts';
import { Fifo } from '../../util/fifo.ts';
import { setImmediate, sleep } from '../../util/timers.ts';
import { TransientSet } from '../../util/transient-set.ts';
import { closedError } from '../errors.ts';
import { ACCESS_REFUSED, type Connection, PRECONDITION_FAILED } from './connection.ts';
import type { ConnectionManager } from './connection-manager.ts';
import type { Route } from './delay-strategy.ts';
import { type OutgoingMessage, PublishRequest, type QueuedMessage, UnconfirmedPublish } from './outgoing-message.ts';

const MAX_IN_FLIGHT = 2000;
const MAX_BYTES_IN_FLIGHT = 32 * 1024 * 1024;

/** How often a message is sent again after the broker itself turned it away. Lost connections do not count. */
const MAX_REJECTIONS = 3;
const CLOSE_WAIT_MS = 5000;

/** Publishes in order with pipelined confirms, and sends again whatever a lost channel left unconfirmed. */
export class Publisher {
  readonly #connections: ConnectionManager;
  readonly #timeout: number;
  readonly #requests = new TransientSet<PublishRequest>();
  readonly #inFlight = new TransientSet<UnconfirmedPublish>();
  /** When each route's declare was sent, on this channel. */
  readonly #declared = new Map<string, number>();
  readonly #timer = new DeadlineTimer(monotonicClock, () => this.#expire());
  #waiting = new Fifo<QueuedMessage>();
  #channel: ConfirmChannel | undefined;
  #bytesInFlight = 0;
  #lastConfirm = 0;
  /** A slow declare must still let its messages go, or a short lease would never be met. `#renew` covers them. */
  #justDeclared: string | undefined;
  #preparing = false;
  #closed = false;

  constructor(connections: ConnectionManager, timeout: number) {
    this.#connections = connections;
    this.#timeout = timeout;
  }

  /** Resolves when every message is confirmed. After a rejection, some may be stored all the same. */
  publish(messages: readonly OutgoingMessage[], signal?: AbortSignal): Promise<undefined> {
    if (this.#closed) return Promise.reject(closedError('rabbitmq'));
    const request = new PublishRequest(messages.length, signal);
    this.#requests.add(request);
    this.#timer.fireBy(request.since + this.#timeout);
    for (const message of messages) this.#waiting.push({ message, request, rejections: 0 });
    this.#sendWaiting();
    return request.done.promise;
  }

  async close(): Promise<void> {
    this.#closed = true;
    const reachable = !this.#connections.down && this.#connections.current?.blocked === undefined;
    if (reachable)
      await withTimeout(CLOSE_WAIT_MS, Promise.allSettled([...this.#requests].map(({ done }) => done.promise)), noop);
    this.#failAll(closedError('rabbitmq'));
    this.#timer.clear();
  }

  #sendWaiting(): void {
    while (!this.#preparing && this.#inFlight.size < MAX_IN_FLIGHT && this.#bytesInFlight < MAX_BYTES_IN_FLIGHT) {
      const queued = this.#waiting.peek();
      if (!queued) return;
      try {
        queued.request.signal?.throwIfAborted();
        if (this.#requests.has(queued.request) && !this.#send(queued)) return;
      } catch (error) {
        this.#fail(queued.request, error);
      }
      this.#waiting.shift();
    }
  }

  /** False if the channel or the route has to be prepared first. */
  #send(queued: QueuedMessage): boolean {
    const route = queued.message.route();
    const declaredAt = this.#declared.get(route.name);
    const fresh =
      declaredAt !== undefined &&
      (!route.lease || performance.now() - declaredAt < route.lease / 4 || this.#justDeclared === route.name);
    if (!this.#channel || !fresh) {
      void this.#prepare(route, queued.request);
      return false;
    }
    const { content, options } = queued.message.encode();
    const publish = new UnconfirmedPublish(queued, route, declaredAt, options.messageId, content.length);
    this.#channel.publish(route.exchange, route.routingKey, content, options, (error) =>
      this.#confirmed(publish, error),
    );
    this.#inFlight.add(publish);
    this.#bytesInFlight += publish.bytes;
    return true;
  }

  async #prepare(route: Route, request: PublishRequest): Promise<void> {
    this.#preparing = true;
    let connection: Connection | undefined;
    try {
      connection = await this.#connections.connection();
      this.#channel ??= await this.#openChannel(connection);
      await this.#declare(connection, route);
      this.#justDeclared = route.name;
    } catch (error) {
      if (!connection) this.#failAll(error);
      else if (error instanceof HoldfastError || isRefusal(error)) this.#fail(request, toHoldfastError(error));
      // The connection was lost, or a cluster is between leaders. The call's deadline bounds the tries.
      else await sleep(100);
    }
    this.#preparing = false;
    this.#sendWaiting();
    this.#justDeclared = undefined;
  }

  async #declare(connection: Connection, route: Route): Promise<void> {
    const sentAt = performance.now();
    await route.declare(connection);
    // Expiring holds have a name for each delay, and are of no use to remember for long.
    if (this.#declared.size > 10_000) this.#declared.clear();
    this.#declared.set(route.name, sentAt);
  }

  async #openChannel(connection: Connection): Promise<ConfirmChannel> {
    const channel = await connection.confirmChannel();
    let refusal: Error | undefined;
    channel.on('error', (error) => {
      refusal = error;
    });
    channel.on('return', (message) => this.#returned(message));
    // Ahead of amqplib's own listener, which fails every confirm in the same way as a nack does.
    channel.prependListener('close', () => this.#lost(refusal));
    return channel;
  }

  /** A return comes before its confirm and has no delivery tag. Returns keep the order of their publishes. */
  #returned({ fields, properties }: Message): void {
    for (const publish of this.#inFlight) {
      if (publish.returned || publish.id !== properties.messageId || publish.route.routingKey !== fields.routingKey)
        continue;
      publish.returned = true;
      break;
    }
    this.#declared.clear();
  }

  #confirmed(publish: UnconfirmedPublish, nack: unknown): void {
    if (!this.#inFlight.delete(publish)) return;
    const { queued, route, declaredAt } = publish;
    this.#bytesInFlight -= publish.bytes;
    this.#lastConfirm = performance.now();
    if (nack) this.#refused(queued, `it did not take a message for ${route.name}, which may be full`);
    else if (publish.returned) this.#refused(queued, `${route.name} does not exist`);
    else if (route.lease && this.#lastConfirm - declaredAt > route.lease * 0.75) void this.#renew(publish, route.lease);
    else this.#stored(queued);
    this.#sendWaiting();
  }

  /** The message landed late in its queue's lease. Either the lease is renewed in time, or the message is sent again. */
  async #renew({ queued, route, declaredAt }: UnconfirmedPublish, lease: number): Promise<void> {
    const renewed = await this.#connections
      .connection()
      .then((connection) => this.#declare(connection, route))
      .then(() => true, noop);
    if (renewed && performance.now() - declaredAt < 2 * lease) return this.#stored(queued);
    this.#refused(queued, `it is too slow for ${route.name}, which expires after ${2 * lease} ms`);
    this.#sendWaiting();
  }

  #stored({ request }: QueuedMessage): void {
    if (--request.left === 0 && this.#requests.delete(request)) request.done.resolve(undefined);
  }

  #refused(queued: QueuedMessage, why: string): void {
    if (++queued.rejections < MAX_REJECTIONS) this.#waiting.push(queued);
    else this.#fail(queued.request, toHoldfastError(why));
  }

  #lost(refusal: Error | undefined): void {
    this.#channel = undefined;
    this.#declared.clear();
    // One message over the broker's limit closes the channel for all, so only the large ones are blamed.
    const maxBytes = Number(/larger than (?:configured )?max size (\d+)/.exec(refusal?.message ?? '')?.[1]);
    const again = new Fifo<QueuedMessage>();
    for (const { queued, bytes } of this.#inFlight) {
      const isAtFault = refusal && (maxBytes ? bytes > maxBytes : ++queued.rejections >= MAX_REJECTIONS);
      if (isAtFault) this.#fail(queued.request, toHoldfastError(refusal, maxBytes ? 'limit' : 'storage'));
      else again.push(queued);
    }
    for (const queued of this.#waiting.drain()) again.push(queued);
    this.#waiting = again;
    this.#inFlight.clear();
    this.#bytesInFlight = 0;
    // Later, because the connection tells of its own end only after its channels have.
    setImmediate(() => this.#sendWaiting());
  }

  /** A large call is not failed for taking long, as long as confirms keep coming. */
  #expire(): void {
    for (const request of this.#requests) {
      const deadline = Math.max(request.since, this.#lastConfirm) + this.#timeout;
      if (deadline > performance.now()) {
        this.#timer.fireBy(deadline);
        break;
      }
      this.#fail(request, this.#connections.unavailable());
    }
    while (this.#waiting.length > 0 && !this.#requests.has((this.#waiting.peek() as QueuedMessage).request))
      this.#waiting.shift();
  }

  #fail(request: PublishRequest, error: unknown): void {
    if (this.#requests.delete(request)) request.done.reject(error);
  }

  #failAll(error: unknown): void {
    for (const request of this.#requests) this.#fail(request, error);
    this.#waiting.drain();
    this.#timer.clear();
  }
}

/** Access refused, or arguments that this broker does not take. */
function isRefusal(error: unknown): boolean {
  return codeOf(error) === ACCESS_REFUSED || codeOf(error) === PRECONDITION_FAILED;
}

function toHoldfastError(cause: unknown, code: ErrorCode = 'storage'): HoldfastError {
  return cause instanceof HoldfastError
    ? cause
    : new HoldfastError(code, `RabbitMQ refused: ${errorMessage(cause)}`, { cause });
}
