import type { Socket } from 'zeromq';
import { HoldfastError } from '../../util/errors.ts';
import { clearTimeout, setTimeout } from '../../util/timers.ts';
import type { Settings } from './settings.ts';

/** When libzmq means to connect again, it says so at once. After this many milliseconds it has given up. */
const GIVEN_UP_AFTER_MS = 500;

/**
 * Counts a socket's peers, and keeps a connecting socket trying.
 *
 * libzmq connects again after a network fault, but never after a protocol error. A frame over the limit is one, and so
 * is a refused CURVE key.
 */
export class Peers {
  count = 0;
  /** Why the last connection ended, if it was for a protocol error and there has been no peer since. */
  problem: HoldfastError | undefined;
  readonly #socket: Socket;
  readonly #settings: Settings;
  readonly #report: (error: Error) => void;
  /** Connections that are still in their handshake. A disconnect does not say whether one of those has ended. */
  #handshaking = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(socket: Socket, settings: Settings, report: (error: Error) => void) {
    this.#socket = socket;
    this.#settings = settings;
    this.#report = report;
    socket.events.on(settings.binds ? 'accept' : 'connect', () => this.#handshaking++);
    socket.events.on('handshake', () => {
      this.#handshaking--;
      this.count++;
      this.problem = undefined;
    });
    socket.events.on('disconnect', () => this.#disconnected());
    socket.events.on('connect:retry', () => clearTimeout(this.#timer));
  }

  #disconnected(): void {
    const wasPeer = this.#handshaking === 0;
    if (wasPeer) this.count--;
    else this.#handshaking--;
    if (this.#settings.binds) return;
    const cause = wasPeer
      ? `it sent a frame over ${this.#settings.maxFrameBytes} bytes (maxFrameBytes), or broke the protocol`
      : 'the handshake failed. Check the CURVE keys and the kind of socket on both sides';
    this.#reconnectLater(cause);
  }

  #reconnectLater(cause: string): void {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#reconnect(cause), GIVEN_UP_AFTER_MS).unref();
  }

  #reconnect(cause: string): void {
    const { endpoint } = this.#settings;
    if (this.#socket.closed) return;
    // Disconnecting would discard the messages that have arrived and are not yet read.
    if (this.#socket.readable) {
      this.#reconnectLater(cause);
      return;
    }
    const isNew = this.problem === undefined;
    this.problem = new HoldfastError('unavailable', `The connection to ${endpoint} was ended: ${cause}`);
    if (isNew) this.#report(this.problem);
    try {
      this.#socket.disconnect(endpoint);
    } catch {
      // libzmq has already forgotten the endpoint.
    }
    this.#socket.connect(endpoint);
  }
}
