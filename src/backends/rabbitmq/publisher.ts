import { performance } from 'node:perf_hooks';
import type { ConfirmChannel, Message } from 'amqplib';
import { closedError } from '../../contract/index.ts';
import { ignore, within } from '../../support/async.ts';
import { Alarm, monotonicClock } from '../../support/clock.ts';
import { codeOf, type ErrorCode, HoldfastError, reasonOf } from '../../support/errors.ts';
import { Fifo } from '../../support/fifo.ts';
import { Roster } from '../../support/roster.ts';
import { setImmediate, sleep } from '../../support/timers.ts';
import { ACCESS_REFUSED, type Connection, PRECONDITION_FAILED } from './connection.ts';
import type { Route } from './holds.ts';
import { Call, Flight, type Letter, type Send } from './letter.ts';
import type { Link } from './link.ts';

const MAX_IN_FLIGHT = 2000;
const MAX_BYTES_IN_FLIGHT = 32 * 1024 * 1024;

/** How often a message is sent again after the broker itself turned it away. Lost connections do not count. */
const MAX_REFUSALS = 3;
const CLOSE_WAIT = 5000;

/** Publishes in order with pipelined confirms, and sends again whatever a lost channel left unconfirmed. */
export class Publisher {
  readonly #link: Link;
  readonly #timeout: number;
  readonly #calls = new Roster<Call>();
  readonly #inFlight = new Roster<Flight>();
  /** When each route's declare was sent, on this channel. */
  readonly #declared = new Map<string, number>();
  readonly #alarm = new Alarm(monotonicClock, () => this.#expire());
  #waiting = new Fifo<Send>();
  #channel: ConfirmChannel | undefined;
  #bytesInFlight = 0;
  #lastConfirm = 0;
  /** A slow declare must still let its messages go, or a short lease would never be met. `#renew` covers them. */
  #justDeclared: string | undefined;
  #preparing = false;
  #closed = false;

  constructor(link: Link, timeout: number) {
    this.#link = link;
    this.#timeout = timeout;
  }

  /** Resolves when every letter is confirmed. After a rejection, some may be stored all the same. */
  publish(letters: readonly Letter[], signal?: AbortSignal): Promise<undefined> {
    if (this.#closed) return Promise.reject(closedError('rabbitmq'));
    const call = new Call(letters.length, signal);
    this.#calls.add(call);
    this.#alarm.by(call.since + this.#timeout);
    for (const letter of letters) this.#waiting.push({ letter, call, refusals: 0 });
    this.#pump();
    return call.done.promise;
  }

  async close(): Promise<void> {
    this.#closed = true;
    const reachable = !this.#link.down && this.#link.current?.blocked === undefined;
    if (reachable)
      await within(CLOSE_WAIT, Promise.allSettled(this.#calls.list().map(({ done }) => done.promise)), ignore);
    this.#failAll(closedError('rabbitmq'));
    this.#alarm.clear();
  }

  #pump(): void {
    while (!this.#preparing && this.#inFlight.size < MAX_IN_FLIGHT && this.#bytesInFlight < MAX_BYTES_IN_FLIGHT) {
      const send = this.#waiting.peek();
      if (!send) return;
      try {
        send.call.signal?.throwIfAborted();
        if (this.#calls.has(send.call) && !this.#send(send)) return;
      } catch (error) {
        this.#fail(send.call, error);
      }
      this.#waiting.shift();
    }
  }

  /** False if the channel or the route has to be prepared first. */
  #send(send: Send): boolean {
    const route = send.letter.route();
    const declaredAt = this.#declared.get(route.name);
    const fresh =
      declaredAt !== undefined &&
      (!route.lease || performance.now() - declaredAt < route.lease / 4 || this.#justDeclared === route.name);
    if (!this.#channel || !fresh) {
      void this.#prepare(route, send.call);
      return false;
    }
    const { content, options } = send.letter.encode();
    const flight = new Flight(send, route, declaredAt, options.messageId, content.length);
    this.#channel.publish(route.exchange, route.routingKey, content, options, (error) =>
      this.#confirmed(flight, error),
    );
    this.#inFlight.add(flight);
    this.#bytesInFlight += flight.bytes;
    return true;
  }

  async #prepare(route: Route, call: Call): Promise<void> {
    this.#preparing = true;
    let connection: Connection | undefined;
    try {
      connection = await this.#link.connection();
      this.#channel ??= await this.#openChannel(connection);
      await this.#declare(connection, route);
      this.#justDeclared = route.name;
    } catch (error) {
      if (!connection) this.#failAll(error);
      else if (error instanceof HoldfastError || isRefusal(error)) this.#fail(call, explain(error));
      // The connection was lost, or a cluster is between leaders. The call's deadline bounds the tries.
      else await sleep(100);
    }
    this.#preparing = false;
    this.#pump();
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
    for (let flight = this.#inFlight.first; flight; flight = flight.after) {
      if (flight.returned || flight.id !== properties.messageId || flight.route.routingKey !== fields.routingKey)
        continue;
      flight.returned = true;
      break;
    }
    this.#declared.clear();
  }

  #confirmed(flight: Flight, nack: unknown): void {
    if (!this.#inFlight.delete(flight)) return;
    const { send, route, declaredAt } = flight;
    this.#bytesInFlight -= flight.bytes;
    this.#lastConfirm = performance.now();
    if (nack) this.#refused(send, `it did not take a message for ${route.name}, which may be full`);
    else if (flight.returned) this.#refused(send, `${route.name} does not exist`);
    else if (route.lease && this.#lastConfirm - declaredAt > route.lease * 0.75) void this.#renew(flight, route.lease);
    else this.#stored(send);
    this.#pump();
  }

  /** The message landed late in its queue's lease. Either the lease is renewed in time, or the message is sent again. */
  async #renew({ send, route, declaredAt }: Flight, lease: number): Promise<void> {
    const renewed = await this.#link
      .connection()
      .then((connection) => this.#declare(connection, route))
      .then(() => true, ignore);
    if (renewed && performance.now() - declaredAt < 2 * lease) return this.#stored(send);
    this.#refused(send, `it is too slow for ${route.name}, which expires after ${2 * lease} ms`);
    this.#pump();
  }

  #stored({ call }: Send): void {
    if (--call.left === 0 && this.#calls.delete(call)) call.done.resolve(undefined);
  }

  #refused(send: Send, why: string): void {
    if (++send.refusals < MAX_REFUSALS) this.#waiting.push(send);
    else this.#fail(send.call, explain(why));
  }

  #lost(refusal: Error | undefined): void {
    this.#channel = undefined;
    this.#declared.clear();
    // One message over the broker's limit closes the channel for all, so only the large ones are blamed.
    const maxBytes = Number(/larger than (?:configured )?max size (\d+)/.exec(refusal?.message ?? '')?.[1]);
    const again = new Fifo<Send>();
    for (const { send, bytes } of this.#inFlight.drain()) {
      const blamed = refusal && (maxBytes ? bytes > maxBytes : ++send.refusals >= MAX_REFUSALS);
      if (blamed) this.#fail(send.call, explain(refusal, maxBytes ? 'limit' : 'storage'));
      else again.push(send);
    }
    for (const send of this.#waiting.drain()) again.push(send);
    this.#waiting = again;

    this.#bytesInFlight = 0;
    // Later, because the connection tells of its own end only after its channels have.
    setImmediate(() => this.#pump());
  }

  /** A large call is not failed for taking long, as long as confirms keep coming. */
  #expire(): void {
    for (let call = this.#calls.first; call; call = this.#calls.first) {
      const deadline = Math.max(call.since, this.#lastConfirm) + this.#timeout;
      if (deadline > performance.now()) {
        this.#alarm.by(deadline);
        break;
      }
      this.#fail(call, this.#link.unavailable());
    }
    while (this.#waiting.length > 0 && !this.#calls.has((this.#waiting.peek() as Send).call)) this.#waiting.shift();
  }

  #fail(call: Call, error: unknown): void {
    if (this.#calls.delete(call)) call.done.reject(error);
  }

  #failAll(error: unknown): void {
    for (const call of this.#calls.list()) this.#fail(call, error);
    this.#waiting.drain();
    this.#alarm.clear();
  }
}

/** Access refused, or arguments that this broker does not take. */
function isRefusal(error: unknown): boolean {
  return codeOf(error) === ACCESS_REFUSED || codeOf(error) === PRECONDITION_FAILED;
}

function explain(cause: unknown, code: ErrorCode = 'storage'): HoldfastError {
  return cause instanceof HoldfastError
    ? cause
    : new HoldfastError(code, `RabbitMQ refused: ${reasonOf(cause)}`, { cause });
}
