import { randomUUID } from 'node:crypto';
import { performance } from 'node:perf_hooks';
import { Pull, Router, Subscriber as Sub } from 'zeromq';
import {
  type Backend,
  type Body,
  type Consumer,
  type Delivery,
  type Headers,
  notifyClosed,
  type Reply,
  type Subscription,
} from '../../contract/index.ts';
import { noop, type Resolvers, withResolvers } from '../../util/async.ts';
import { identifier } from '../../util/options.ts';
import { escapeControls, truncate } from '../../util/text.ts';
import { sleep } from '../../util/timers.ts';
import { Endpoint } from './endpoint.ts';
import { CORRELATION_ID, ERROR, ONE_WAY, readFrames, TAKES_ERRORS } from './frames.ts';
import { QueueInbox, SocketDelivery } from './queue-inbox.ts';
import type { Settings } from './settings.ts';

/** At a stop the socket is read until it has been silent for this long, but a busy sender is not waited for. */
const IDLE_AFTER_MS = 30;
const LONGEST_DRAIN_MS = 3000;
const MAX_UNSAVED = 5000;

/** A ROUTER drops answers beyond this for a peer that does not read them. It never waits, so sends need not take turns. */
const MAX_UNREAD_ANSWERS = 100_000;

/** The receiving socket. It is read only while the consumer has room, and that is what holds the sender back. */
export class Receiver {
  readonly endpoint: Endpoint<Pull | Sub | Router>;
  readonly #settings: Settings;
  readonly #subscribers: readonly QueueInbox[];
  readonly #byName: ReadonlyMap<string, readonly QueueInbox[]>;
  readonly #store: Backend;

  #room: Resolvers<void> | undefined;
  #reading: Promise<void> | undefined;
  #received = 0;
  #closing: Promise<void> | undefined;

  constructor(settings: Settings, consumers: readonly Consumer[], store: Backend) {
    const { pattern, highWaterMark, sendTimeout } = settings;
    const Kind = { queue: Pull, fanout: Sub, rpc: Router }[pattern];
    const answers = pattern === 'rpc' && { sendHighWaterMark: MAX_UNREAD_ANSWERS, sendTimeout: 0, linger: sendTimeout };
    const options = { receiveHighWaterMark: highWaterMark, linger: 0, ...answers };
    this.endpoint = new Endpoint<Pull | Sub | Router>(Kind, settings, options, (error) => consumers[0]?.report(error));
    this.#settings = settings;
    this.#store = store;
    this.#subscribers = consumers.map((consumer) => new QueueInbox(consumer, store, this.#wake));
    this.#byName = new Map(this.#subscribers.map((subscriber) => [subscriber.consumer.queue.name, [subscriber]]));
  }

  get closed(): boolean {
    return this.#closing !== undefined;
  }

  async start(): Promise<Subscription[]> {
    const { socket } = this.endpoint;
    try {
      const stored = await this.#store.consume(this.#subscribers.map((subscriber) => subscriber.storeConsumer));
      for (const [index, subscriber] of this.#subscribers.entries()) subscriber.attach(stored[index] as Subscription);
      if (socket instanceof Sub) socket.subscribe(...this.#byName.keys());
      await this.endpoint.open();
    } catch (error) {
      await this.close();
      throw error;
    }
    this.#reading = this.#read();
    // A worker closes its subscriptions together, and they share the socket.
    return this.#subscribers.map((subscriber) => ({ refresh: () => subscriber.refresh(), close: () => this.close() }));
  }

  /** Who gets a message of this name. On fan-out it is everyone whose name is a prefix of it. */
  match(name: string): readonly QueueInbox[] {
    if (this.#settings.pattern === 'fanout')
      return this.#subscribers.filter(({ consumer }) => name.startsWith(consumer.queue.name));
    return this.#subscribers.length === 1 ? this.#subscribers : (this.#byName.get(name) ?? []);
  }

  close(): Promise<void> {
    this.#closing ??= this.#drainAndClose();
    return this.#closing;
  }

  backendClosing(): Promise<void> {
    if (!this.#closing) for (const { consumer } of this.#subscribers) notifyClosed(consumer);
    return this.close();
  }

  async #drainAndClose(): Promise<void> {
    if (this.#reading) {
      this.#wake();
      if (!(await this.#waitUntilIdle()) && (await this.endpoint.stopListening())) await this.#waitUntilIdle();
    }
    this.endpoint.close();
    await this.#reading;
    await Promise.all(this.#subscribers.map((subscriber) => subscriber.close()));
  }

  /** Resolves with whether the socket fell silent in time. */
  async #waitUntilIdle(): Promise<boolean> {
    for (const since = performance.now(); performance.now() - since < LONGEST_DRAIN_MS; ) {
      const before = this.#received;
      await sleep(IDLE_AFTER_MS);
      if (this.#received === before && !this.endpoint.socket.readable) return true;
    }
    return false;
  }

  async #read(): Promise<void> {
    const { socket } = this.endpoint;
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
        fault ??= { cause: 'no-handler', reason: `this worker has no handler for ${truncate(name, 255)}` };
      }
      const answer = peer && this.#answerer(peer, headers);
      for (const subscriber of subscribers) {
        while (!subscriber.hasRoom && !this.#closing) {
          this.#room = withResolvers();
          await this.#room.promise;
        }
        const own = subscriber.consumer.queue.name;
        const now = Date.now();
        const known = name === own || identifier.read(name, '') === undefined ? own : name;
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
    return (answer: Reply) => {
      const failed = 'error' in answer;
      if (failed && !(TAKES_ERRORS in request)) return;
      const headers = `${CORRELATION_ID}: ${id}${failed ? `\n${ERROR}: ${escapeControls(answer.error)}` : ''}`;
      const frames: Body[] = [peer, 'reply', headers, failed ? '' : answer.body];
      void this.#send(frames).catch(noop);
    };
  }

  async #send(frames: Body[]): Promise<void> {
    await (this.endpoint.socket as Router).send(frames);
  }

  readonly #wake = (): void => {
    this.#room?.resolve();
    this.#room = undefined;
  };
}
