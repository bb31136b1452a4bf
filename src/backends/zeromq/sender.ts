import { performance } from 'node:perf_hooks';
import { Dealer, Push, XPublisher } from 'zeromq';
import { type Body, closedError, isLargerThan, type Outgoing } from '../../contract/index.ts';
import { ignore, type Pending, pending, within } from '../../support/async.ts';
import { codeOf, HoldfastError } from '../../support/errors.ts';
import { Fifo } from '../../support/fifo.ts';
import { nextTurn, sleep } from '../../support/timers.ts';
import { writeHeaderFrame } from './frames.ts';
import { Port } from './port.ts';
import type { Settings } from './settings.ts';

/** How long one send waits before the writer looks at deadlines, aborts and peers again. */
const LOOK_EVERY = 50;

/** Sends that do not wait never let the event loop turn, so the writer does after this many. */
const BURST = 500;

interface Call {
  readonly name: string;
  readonly messages: readonly Body[][];
  readonly done: Pending<undefined>;
  readonly signal: { readonly aborted: boolean } | undefined;
  readonly since: number;
}

/** The sending socket. It allows one pending send, so all calls line up behind one writer. */
export class Sender {
  readonly port: Port<Push | XPublisher | Dealer>;
  readonly opened: Promise<void>;
  readonly #settings: Settings;
  readonly #calls = new Fifo<Call>();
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
    this.port = new Port<Push | XPublisher | Dealer>(
      Kind,
      settings,
      pattern === 'fanout' ? { ...options, noDrop: true } : options,
    );
    const { socket } = this.port;
    this.opened = this.port.open();
    if (socket instanceof XPublisher) this.opened.then(() => this.#trackSubscriptions(socket)).catch(ignore);
  }

  /** Throws for what could never be sent. */
  frame(name: string, packets: readonly Outgoing[]): Body[][] {
    const { maxFrameBytes } = this.#settings;
    return packets.map(({ headers, body }) => {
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
  send(name: string, packets: readonly Outgoing[], signal?: Call['signal']): Promise<undefined> {
    const messages = this.frame(name, packets);
    const call: Call = { name, messages, done: pending(), signal, since: performance.now() };
    this.#calls.push(call);
    this.#writing ??= this.#write();
    return call.done.promise;
  }

  /** Gives waiting calls until `sendTimeout`, if there is a peer to take them. */
  async close(): Promise<void> {
    if (this.#writing && this.port.peers.count > 0) await within(this.#settings.sendTimeout, this.#writing, ignore);
    this.port.close();
    await this.#writing;
  }

  async #write(): Promise<void> {
    await this.opened.catch((error) => {
      for (const { done } of this.#calls.drain()) done.reject(error);
    });
    for (let call = this.#calls.shift(); call; call = this.#calls.shift()) {
      try {
        for (const message of call.messages) {
          if (call.signal?.aborted) break;
          // With no timeout, zeromq does not first ask the socket for room, which takes two system calls.
          if (!(await this.#trySend(call, message))) await this.#sendWhenTaken(call, message);
          if (++this.#sent % BURST === 0) await nextTurn();
        }
        call.done.resolve(undefined);
      } catch (error) {
        call.done.reject(error);
      }
    }
    this.#writing = undefined;
  }

  async #trySend({ name }: Call, message: Body[]): Promise<boolean> {
    const { socket } = this.port;
    if (!this.#hasAudience(name)) return false;
    try {
      await socket.send(message);
      return true;
    } catch (error) {
      // A socket is busy while it binds its path again.
      if (codeOf(error) === 'EAGAIN' || codeOf(error) === 'EBUSY' || socket.closed) return false;
      throw error;
    }
  }

  async #sendWhenTaken(call: Call, message: Body[]): Promise<void> {
    const { socket } = this.port;
    try {
      if (!socket.closed) socket.sendTimeout = LOOK_EVERY;
      while (!call.signal?.aborted && !(await this.#trySend(call, message))) {
        this.#checkPatience(call, this.#hasAudience(call.name) && this.port.peers.count > 0);
        // A full publisher refuses at once, and does not wait like the others.
        await sleep(1);
      }
    } finally {
      if (!socket.closed) socket.sendTimeout = 0;
    }
  }

  /** A slow peer may hold a call back for any time. Only having none is an error. */
  #checkPatience({ name, since }: Call, hasPeer: boolean): void {
    const { sendTimeout, pattern } = this.#settings;
    if (this.port.socket.closed) throw closedError('zeromq');
    if (hasPeer) this.#lastHadPeer = performance.now();
    if (performance.now() - Math.max(since, this.#lastHadPeer) < sendTimeout) return;
    const nobody = pattern === 'fanout' ? `No peer subscribed to ${name}` : 'No peer connected';
    const message = `${nobody} at ${this.port.address} within ${sendTimeout} ms (sendTimeout)`;
    const { problem } = this.port.peers;
    throw new HoldfastError('unavailable', problem ? `${message}. ${problem.message}` : message);
  }

  /** A publisher drops what nobody has subscribed to, and calls that a success. */
  #hasAudience(name: string): boolean {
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
