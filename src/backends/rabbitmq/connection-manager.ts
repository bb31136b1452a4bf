import type { Socket } from 'node:net';
import { connect, credentials } from 'amqplib';
import { abortable, noop, withTimeout } from '../../util/async.ts';
import { errorMessage, HoldfastError, messageWithCauses } from '../../util/errors.ts';
import { sleep } from '../../util/timers.ts';
import { closedError } from '../errors.ts';
import { Connection } from './connection.ts';
import { addressOf, credentialsOf, type Settings } from './settings.ts';

const CONNECT_TIMEOUT_MS = 5000;
const CLOSE_TIMEOUT_MS = 1000;
const LONGEST_PAUSE_MS = 2000;

/** Keeps a connection to one of the broker's addresses. amqplib's own recovery knows only one address. */
export class ConnectionManager {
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
  connectWithTimeout(): Promise<Connection> {
    return withTimeout(this.#settings.enqueueTimeout, this.connection(), () => {
      throw this.unavailable();
    });
  }

  unavailable(): HoldfastError {
    const blocked = this.#current?.blocked;
    const silent = this.#current ? 'it does not answer' : errorMessage(this.lastError ?? 'it does not answer');
    const why = blocked === undefined ? silent : `it has blocked publishers (${blocked})`;
    return new HoldfastError(
      'unavailable',
      `Gave up on RabbitMQ after ${this.#settings.enqueueTimeout} ms (enqueueTimeout): ${why}`,
    );
  }

  async close(): Promise<void> {
    this.#closing.abort(closedError('rabbitmq'));
    if (this.#current) await withTimeout(CLOSE_TIMEOUT_MS, this.#current.model.close().catch(noop), noop);
    this.#socket?.abort();
  }

  async #connect(): Promise<Connection> {
    const { urls } = this.#settings;
    for (let pause = 50; ; pause = Math.min(pause * 2, LONGEST_PAUSE_MS)) {
      const failures: string[] = [];
      while (failures.length < urls.length && !this.closed) {
        const url = urls[this.#next++ % urls.length] as URL;
        try {
          return await this.#open(url);
        } catch (error) {
          failures.push(`${addressOf(url)}: ${describeFailure(error)}`);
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
    const options = { ...tls, signal: socket.signal, noDelay: true, timeout: CONNECT_TIMEOUT_MS, clientProperties };
    const connection = new Connection(
      await connect(url.href, { ...options, credentials: credentials.plain(...credentialsOf(url)) }),
    );
    const { stream } = connection.model.connection as unknown as { stream: Socket };
    // amqplib handles a whole read before anyone can listen, so a close may have come with the opening.
    if (stream.writableEnded || stream.destroyed) throw new Error('it closed the connection at once');
    writeOncePerTick(stream);
    connection.model.on('close', (error) => {
      connection.open = false;
      socket.abort();
      this.#current = undefined;
      this.lastError = new Error(
        `The connection to ${addressOf(url)} was lost: ${errorMessage(error ?? 'it was closed')}`,
      );
      this.connection().catch(noop);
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

function describeFailure(error: unknown): string {
  const reason = messageWithCauses(error);
  if (reason.includes('ACCESS-REFUSED')) return 'the user name or password was refused';
  if (reason.includes('Expected ConnectionOpenOk'))
    return 'the virtual host does not exist, or this user may not use it';
  return reason;
}
