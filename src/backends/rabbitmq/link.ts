import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Channel, type ChannelModel, type ConfirmChannel, connect } from 'amqplib';
import { closedError } from '../../contract/index.ts';
import { abortable, ignore, oneAtATime, within } from '../../support/async.ts';
import { HoldfastError, reasonOf } from '../../support/errors.ts';
import { addressOf, type Settings } from './settings.ts';

const CONNECT_TIMEOUT = 5000;
const CLOSE_TIMEOUT = 1000;
const LONGEST_PAUSE = 2000;

const NOT_FOUND = 404;
export const RESOURCE_LOCKED = 405;
export const PRECONDITION_FAILED = 406;

export function codeOf(error: unknown): unknown {
  return (error as { code?: unknown } | undefined)?.code;
}

/**
 * Closes a consuming channel, which requeues what is not acked. The broker holds back acks for a busy quorum queue
 * and forgets them at a close, so round trips to the queue come first.
 */
export async function closeConsuming(channel: Channel, consumerTags: readonly string[], queue: string): Promise<void> {
  try {
    for (const tag of consumerTags) await channel.cancel(tag);
    await channel.checkQueue(queue);
    await channel.close();
  } catch {
    // The channel has closed already, and the broker has requeued what it held.
  }
}

/** One connection, from its opening to its loss. */
export class Connection {
  readonly model: ChannelModel;
  open = true;
  /** Why the broker has stopped reading from it, if it has. */
  blocked: string | undefined;
  readonly #inTurn = oneAtATime();
  #control: Channel | undefined;

  constructor(model: ChannelModel) {
    this.model = model;
    // Every error is followed by 'close', which is where it is dealt with.
    model.on('error', ignore);
    model.on('blocked', (reason) => {
      this.blocked = reason;
    });
    model.on('unblocked', () => {
      this.blocked = undefined;
    });
  }

  async channel(): Promise<Channel> {
    return this.#checked(await this.model.createChannel());
  }

  async confirmChannel(): Promise<ConfirmChannel> {
    return this.#checked(await this.model.createConfirmChannel());
  }

  /** The connection may have closed in the same read that opened the channel, whose 'close' nobody then heard. */
  #checked<C extends Channel>(channel: C): C {
    if (!this.open) throw new Error('The connection was closed');
    return channel.on('error', ignore);
  }

  /** For declares and checks. A refusal closes its channel, so they take turns on one that nothing else uses. */
  control<T>(action: (channel: Channel) => Promise<T>): Promise<T> {
    return this.#inTurn(async () => {
      this.#control ??= (await this.channel()).on('close', () => {
        this.#control = undefined;
      });
      return action(this.#control);
    });
  }

  /** Gives nothing if there is no such queue, and does not create it. */
  async check(queue: string): Promise<{ messageCount: number; consumerCount: number } | undefined> {
    try {
      return await this.control((channel) => channel.checkQueue(queue));
    } catch (error) {
      if (codeOf(error) === NOT_FOUND) return undefined;
      throw error;
    }
  }
}

/** Keeps a connection to one of the broker's addresses. amqplib's own recovery knows only one address. */
export class Link {
  /** Why the last connection ended, or the last attempt failed. */
  lastError: Error | undefined;
  readonly #settings: Settings;
  readonly #role: string;
  /** Shared by a backend's links. Until the broker has been reached once, a failure is likely a wrong setting. */
  readonly #broker: { reached: boolean };
  readonly #closing = new AbortController();
  #socket: AbortController | undefined;
  #current: Connection | undefined;
  #connecting: Promise<Connection> | undefined;
  #next = 0;

  constructor(settings: Settings, role: string, broker: { reached: boolean }) {
    this.#settings = settings;
    this.#role = role;
    this.#broker = broker;
  }

  get current(): Connection | undefined {
    return this.#current;
  }

  get down(): boolean {
    return !this.#current && this.lastError !== undefined;
  }

  get closed(): boolean {
    return this.#closing.signal.aborted;
  }

  /** Rejects at once if the broker has never been reached, and otherwise waits for as long as it takes. */
  connection(): Promise<Connection> {
    if (this.closed) return Promise.reject(closedError('rabbitmq'));
    if (this.#current) return Promise.resolve(this.#current);
    this.#connecting ??= abortable(this.#connect(), this.#closing.signal).finally(() => {
      this.#connecting = undefined;
    });
    return this.#connecting;
  }

  /** Like `connection`, for a caller that must not wait for ever. */
  soon(): Promise<Connection> {
    return within(this.#settings.enqueueTimeout, this.connection(), () => {
      throw this.unavailable();
    });
  }

  unavailable(): HoldfastError {
    const blocked = this.#current?.blocked;
    const silent = this.#current ? 'it does not answer' : reasonOf(this.lastError ?? 'it does not answer');
    const why = blocked === undefined ? silent : `it has blocked publishers (${blocked})`;
    return new HoldfastError(
      'unavailable',
      `Gave up on RabbitMQ after ${this.#settings.enqueueTimeout} ms (enqueueTimeout): ${why}`,
    );
  }

  async close(): Promise<void> {
    this.#closing.abort(closedError('rabbitmq'));
    if (this.#current) await within(CLOSE_TIMEOUT, this.#current.model.close().catch(ignore), ignore);
    this.#socket?.abort();
  }

  async #connect(): Promise<Connection> {
    const { urls } = this.#settings;
    for (let pause = 50; ; pause = Math.min(pause * 2, LONGEST_PAUSE)) {
      const failures: string[] = [];
      while (failures.length < urls.length && !this.closed) {
        const url = urls[this.#next++ % urls.length] as URL;
        try {
          return await this.#open(url);
        } catch (error) {
          failures.push(`${addressOf(url)}: ${explain(error)}`);
        }
      }
      this.lastError = new HoldfastError('unavailable', `Cannot connect to RabbitMQ at ${failures.join('; ')}`);
      if (!this.#broker.reached) throw this.lastError;
      await sleep(pause * (0.5 + Math.random()), undefined, { signal: this.#closing.signal });
    }
  }

  async #open(url: URL): Promise<Connection> {
    const { tls, connectionName } = this.#settings;
    // amqplib only half-closes a socket, which a silent or blocked broker would leave open for ever.
    const socket = new AbortController();
    this.#socket = socket;
    const clientProperties = { connection_name: `${connectionName} ${this.#role}` };
    const options = { ...tls, signal: socket.signal, noDelay: true, timeout: CONNECT_TIMEOUT, clientProperties };
    const connection = new Connection(await connect(url.href, options));
    const { stream } = connection.model.connection as unknown as { stream: Socket };
    // amqplib handles a whole read before anyone can listen, so a close may have come with the opening.
    if (stream.writableEnded || stream.destroyed) throw new Error('it closed the connection at once');
    writeOncePerTick(stream);
    connection.model.on('close', (error) => {
      connection.open = false;
      socket.abort();
      this.#current = undefined;
      this.lastError = new Error(`The connection to ${addressOf(url)} was lost: ${reasonOf(error ?? 'it was closed')}`);
      this.connection().catch(ignore);
    });
    this.#broker.reached = true;
    this.#current = connection;
    return connection;
  }
}

/** amqplib makes a system call for every message and ack, which takes as long as all else that a publish does. */
function writeOncePerTick(socket: Socket): void {
  const write = socket.write.bind(socket);
  const uncork = (): void => socket.uncork();
  socket.write = (chunk: Uint8Array): boolean => {
    if (!socket.writableCorked) {
      socket.cork();
      process.nextTick(uncork);
    }
    return write(chunk);
  };
}

function explain(error: unknown): string {
  const reason = reasonOf(error instanceof AggregateError ? error.errors[0] : error);
  if (reason.includes('ACCESS-REFUSED')) return 'the user name or password was refused';
  if (reason.includes('Expected ConnectionOpenOk'))
    return 'the virtual host does not exist, or this user may not use it';
  return reason;
}
