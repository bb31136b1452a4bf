import { randomUUID } from 'node:crypto';
import { performance } from 'node:perf_hooks';
import { Pull, Router, Subscriber as Sub } from 'zeromq';
import {
  type Answer,
  type Backend,
  type Body,
  type Consumer,
  cutOff,
  type Delivery,
  type Headers,
  type Subscription,
} from '../../contract/index.ts';
import { ignore, type Pending, pending } from '../../support/async.ts';
import { label } from '../../support/options.ts';
import { cut, printable } from '../../support/text.ts';
import { sleep } from '../../support/timers.ts';
import { CORRELATION_ID, ERROR, ONE_WAY, readFrames, TAKES_ERRORS } from './frames.ts';
import { Port } from './port.ts';
import type { Settings } from './settings.ts';
import { SocketDelivery, Subscriber } from './subscriber.ts';

/** At a stop the socket is read until it has been silent for this long, but a busy sender is not waited for. */
const SILENCE = 30;
const LONGEST_DRAIN = 3000;
const MAX_UNSAVED = 5000;

/** A ROUTER drops answers beyond this for a peer that does not read them. It never waits, so sends need not take turns. */
const MAX_UNREAD_ANSWERS = 100_000;

/** The receiving socket. It is read only while the consumer has room, and that is what holds the sender back. */
export class Receiver {
  readonly port: Port<Pull | Sub | Router>;
  readonly #settings: Settings;
  readonly #subscribers: readonly Subscriber[];
  readonly #byName: ReadonlyMap<string, readonly Subscriber[]>;
  readonly #store: Backend;

  #room: Pending<void> | undefined;
  #reading: Promise<void> | undefined;
  #received = 0;
  #closing: Promise<void> | undefined;

  constructor(settings: Settings, consumers: readonly Consumer[], store: Backend) {
    const { pattern, highWaterMark, sendTimeout } = settings;
    const Kind = { queue: Pull, fanout: Sub, rpc: Router }[pattern];
    const answers = pattern === 'rpc' && { sendHighWaterMark: MAX_UNREAD_ANSWERS, sendTimeout: 0, linger: sendTimeout };
    const options = { receiveHighWaterMark: highWaterMark, linger: 0, ...answers };
    this.port = new Port<Pull | Sub | Router>(Kind, settings, options, (error) => consumers[0]?.report(error));
    this.#settings = settings;
    this.#store = store;
    this.#subscribers = consumers.map((consumer) => new Subscriber(consumer, store, this.#wake));
    this.#byName = new Map(this.#subscribers.map((subscriber) => [subscriber.consumer.queue.name, [subscriber]]));
  }

  get closed(): boolean {
    return this.#closing !== undefined;
  }

  async start(): Promise<Subscription[]> {
    const { socket } = this.port;
    try {
      const stored = await this.#store.consume(this.#subscribers.map((subscriber) => subscriber.storeConsumer));
      for (const [index, subscriber] of this.#subscribers.entries()) subscriber.attach(stored[index] as Subscription);
      if (socket instanceof Sub) socket.subscribe(...this.#byName.keys());
      await this.port.open();
    } catch (error) {
      await this.close();
      throw error;
    }
    this.#reading = this.#read();
    // A worker closes its subscriptions together, and they share the socket.
    return this.#subscribers.map((subscriber) => ({ refresh: () => subscriber.refresh(), close: () => this.close() }));
  }

  /** Who gets a message of this name. On fan-out it is everyone whose name is a prefix of it. */
  match(name: string): readonly Subscriber[] {
    if (this.#settings.pattern === 'fanout')
      return this.#subscribers.filter(({ consumer }) => name.startsWith(consumer.queue.name));
    return this.#subscribers.length === 1 ? this.#subscribers : (this.#byName.get(name) ?? []);
  }

  close(): Promise<void> {
    this.#closing ??= this.#drainAndClose();
    return this.#closing;
  }

  backendClosing(): Promise<void> {
    if (!this.#closing) for (const { consumer } of this.#subscribers) cutOff(consumer);
    return this.close();
  }

  async #drainAndClose(): Promise<void> {
    if (this.#reading) {
      this.#wake();
      if (!(await this.#silence()) && (await this.port.stopListening())) await this.#silence();
    }
    this.port.close();
    await this.#reading;
    await Promise.all(this.#subscribers.map((subscriber) => subscriber.close()));
  }

  /** Resolves with whether the socket fell silent in time. */
  async #silence(): Promise<boolean> {
    for (const since = performance.now(); performance.now() - since < LONGEST_DRAIN; ) {
      const before = this.#received;
      await sleep(SILENCE);
      if (this.#received === before && !this.port.socket.readable) return true;
    }
    return false;
  }

  async #read(): Promise<void> {
    const { socket } = this.port;
    const { pattern } = this.#settings;
    while (!socket.closed) {
      let frames: Buffer[];
      try {
        frames = await socket.receive();
      } catch {
        // The socket has closed, or is busy unbinding, which needs the event loop to turn.
        await sleep(1);
        continue;
      }
      this.#received++;
      const peer = pattern === 'rpc' ? frames.shift() : undefined;
      const { name, headers, body, malformed } = readFrames(frames);
      // A SUB socket has matched the first frame, whatever that is.
      let subscribers = this.match(
        pattern === 'fanout' && !name ? (frames[0] as Buffer).toString('utf8', 0, 255) : name,
      );
      let fault: Delivery['fault'] = malformed === undefined ? undefined : { cause: 'decode', reason: malformed };
      if (subscribers.length === 0) {
        subscribers = this.#subscribers.slice(0, 1);
        fault ??= { cause: 'no-handler', reason: `this worker has no handler for ${cut(name, 255)}` };
      }
      const answer = peer && this.#answerer(peer, headers);
      for (const subscriber of subscribers) {
        while (!subscriber.hasRoom && !this.#closing) {
          this.#room = pending();
          await this.#room.promise;
        }
        const own = subscriber.consumer.queue.name;
        const now = Date.now();
        const known = name === own || label.read(name, '') === undefined ? own : name;
        const packet = { id: randomUUID(), name: known, body, headers, priority: 0, enqueuedAt: now, dueAt: now };
        const delivery = new SocketDelivery(subscriber, packet, fault, answer);
        // Jobs with keys go through the store, so that those which are handed back there stay ahead of later ones.
        const direct = !this.#closing && (answer || !subscriber.consumer.ordered);
        // A broken message always goes to the consumer: in the store it would pass for a sound one.
        if (direct || fault) subscriber.consumer.deliver([delivery]);
        else {
          delivery.handBack();
          if (subscriber.saving.size > MAX_UNSAVED) await subscriber.saving.ended();
        }
      }
    }
  }

  #answerer(peer: Buffer, request: Headers): Delivery['answer'] {
    const id = request[CORRELATION_ID];
    if (id === undefined || ONE_WAY in request) return undefined;
    return (answer: Answer) => {
      const failed = 'error' in answer;
      if (failed && !(TAKES_ERRORS in request)) return;
      const headers = `${CORRELATION_ID}: ${id}${failed ? `\n${ERROR}: ${printable(answer.error)}` : ''}`;
      const frames: Body[] = [peer, 'reply', headers, failed ? '' : answer.body];
      void this.#send(frames).catch(ignore);
    };
  }

  async #send(frames: Body[]): Promise<void> {
    await (this.port.socket as Router).send(frames);
  }

  readonly #wake = (): void => {
    this.#room?.resolve();
    this.#room = undefined;
  };
}
