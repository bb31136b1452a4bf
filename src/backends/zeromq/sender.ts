import { performance } from 'node:perf_hooks';
import { Dealer, Push, XPublisher } from 'zeromq';
import type { WireMessage } from '../../formats/wire.ts';
import { noop, type Resolvers, withResolvers, withTimeout } from '../../util/async.ts';
import type { Body } from '../../util/body.ts';
import { isLargerThan } from '../../util/body.ts';
import { codeOf, HoldfastError } from '../../util/errors.ts';
import { Fifo } from '../../util/fifo.ts';
import { nextTurn, sleep } from '../../util/timers.ts';
import { closedError } from '../errors.ts';
import { Endpoint } from './endpoint.ts';
import { writeHeaderFrame } from './frames.ts';
import type { Settings } from './settings.ts';

/** How long one send waits before the writer looks at deadlines, aborts and peers again. */
const CHECK_EVERY_MS = 50;

/** Sends that do not wait never let the event loop turn, so the writer does after this many. */
const BURST = 500;

interface SendRequest {
  readonly name: string;
  readonly messages: readonly Body[][];
  readonly done: Resolvers<undefined>;
  readonly signal: { readonly aborted: boolean } | undefined;
  readonly since: number;
}

/** The sending socket. It allows one pending send, so all calls line up behind one writer. */
export class Sender {
  readonly endpoint: Endpoint<Push | XPublisher | Dealer>;
  readonly opened: Promise<void>;
  readonly #settings: Settings;
  readonly #requests = new Fifo<SendRequest>();
  /** On fan-out, the prefixes that somebody has subscribed to. */
  readonly #subscribed = new Set<string>();
  #writing: Promise<void> | undefined;
  #sent = 0;
  #lastHadPeer = 0;

  constructor(settings: Settings) {
    const { pattern, highWaterMark, sendTimeout } = settings;
    const Kind = { queue: Push, fanout: XPublisher, rpc: Dealer }[pattern];
    // Without `immediate`, messages would pile up for a peer that may never come, and pass for sent.
    const options = { immediate: true, sendHighWaterMark: highWaterMark, sendTimeout: 0, linger: sendTimeout };
    this.#settings = settings;
    this.endpoint = new Endpoint<Push | XPublisher | Dealer>(
      Kind,
      settings,
      pattern === 'fanout' ? { ...options, noDrop: true } : options,
    );
    const { socket } = this.endpoint;
    this.opened = this.endpoint.open();
    if (socket instanceof XPublisher) this.opened.then(() => this.#trackSubscriptions(socket)).catch(noop);
  }

  /** Throws for what could never be sent. */
  frame(name: string, outgoing: readonly WireMessage[]): Body[][] {
    const { maxFrameBytes } = this.#settings;
    return outgoing.map(({ headers, body }) => {
      // The receiver would drop the connection without a word.
      if (isLargerThan(body, maxFrameBytes)) {
        throw new HoldfastError(
          'limit',
          `A message for ${name} is over the limit of ${maxFrameBytes} bytes (maxFrameBytes)`,
        );
      }
      return [name, writeHeaderFrame(headers), body];
    });
  }

  /** Resolves when the socket has taken every message for a connected peer. */
  send(name: string, outgoing: readonly WireMessage[], signal?: SendRequest['signal']): Promise<undefined> {
    const messages = this.frame(name, outgoing);
    const request: SendRequest = { name, messages, done: withResolvers(), signal, since: performance.now() };
    this.#requests.push(request);
    this.#writing ??= this.#write();
    return request.done.promise;
  }

  /** Gives waiting calls until `sendTimeout`, if there is a peer to take them. */
  async close(): Promise<void> {
    if (this.#writing && this.endpoint.peers.count > 0)
      await withTimeout(this.#settings.sendTimeout, this.#writing, noop);
    this.endpoint.close();
    await this.#writing;
  }

  async #write(): Promise<void> {
    await this.opened.catch((error) => {
      for (const { done } of this.#requests.drain()) done.reject(error);
    });
    for (let request = this.#requests.shift(); request; request = this.#requests.shift()) {
      try {
        for (const message of request.messages) {
          if (request.signal?.aborted) break;
          // With no timeout, zeromq does not first ask the socket for room, which takes two system calls.
          if (!(await this.#trySend(request, message))) await this.#sendWhenTaken(request, message);
          if (++this.#sent % BURST === 0) await nextTurn();
        }
        request.done.resolve(undefined);
      } catch (error) {
        request.done.reject(error);
      }
    }
    this.#writing = undefined;
  }

  async #trySend({ name }: SendRequest, message: Body[]): Promise<boolean> {
    const { socket } = this.endpoint;
    if (!this.#hasSubscriber(name)) return false;
    try {
      await socket.send(message);
      return true;
    } catch (error) {
      // A socket is busy while it binds its path again.
      if (codeOf(error) === 'EAGAIN' || codeOf(error) === 'EBUSY' || socket.closed) return false;
      throw error;
    }
  }

  async #sendWhenTaken(request: SendRequest, message: Body[]): Promise<void> {
    const { socket } = this.endpoint;
    try {
      if (!socket.closed) socket.sendTimeout = CHECK_EVERY_MS;
      while (!request.signal?.aborted && !(await this.#trySend(request, message))) {
        this.#throwIfTimedOut(request, this.#hasSubscriber(request.name) && this.endpoint.peers.count > 0);
        // A full publisher refuses at once, and does not wait like the others.
        await sleep(1);
      }
    } finally {
      if (!socket.closed) socket.sendTimeout = 0;
    }
  }

  /** A slow peer may hold a call back for any time. Only having none is an error. */
  #throwIfTimedOut({ name, since }: SendRequest, hasPeer: boolean): void {
    const { sendTimeout, pattern } = this.#settings;
    if (this.endpoint.socket.closed) throw closedError('zeromq');
    if (hasPeer) this.#lastHadPeer = performance.now();
    if (performance.now() - Math.max(since, this.#lastHadPeer) < sendTimeout) return;
    const nobody = pattern === 'fanout' ? `No peer subscribed to ${name}` : 'No peer connected';
    const message = `${nobody} at ${this.endpoint.address} within ${sendTimeout} ms (sendTimeout)`;
    const { problem } = this.endpoint.peers;
    throw new HoldfastError('unavailable', problem ? `${message}. ${problem.message}` : message);
  }

  /** A publisher drops what nobody has subscribed to, and calls that a success. */
  #hasSubscriber(name: string): boolean {
    if (this.#settings.pattern !== 'fanout' || this.#subscribed.has(name)) return true;
    for (const prefix of this.#subscribed) if (name.startsWith(prefix)) return true;
    return false;
  }

  async #trackSubscriptions(socket: XPublisher): Promise<void> {
    for await (const [event] of socket) {
      if (event?.[0] === 1) this.#subscribed.add(event.toString('utf8', 1));
      else if (event?.[0] === 0) this.#subscribed.delete(event.toString('utf8', 1));
    }
  }
}
