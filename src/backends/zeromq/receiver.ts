import { randomUUID } from 'node:crypto';
import { performance } from 'node:perf_hooks';
import { Pull, Router, Subscriber } from 'zeromq';
import type { Headers } from '../../definitions/job-record.ts';
import { fromWire } from '../../formats/wire.ts';
import { noop, type Resolvers, withResolvers } from '../../util/async.ts';
import type { Body } from '../../util/body.ts';
import { identifier } from '../../util/options.ts';
import { escapeControls, truncate } from '../../util/text.ts';
import { sleep } from '../../util/timers.ts';
import type { Consumer, Delivery } from '../backend.ts';
import type { Reply } from '../features.ts';
import { Endpoint } from './endpoint.ts';
import { CORRELATION_ID, ERROR, FRAMES, ONE_WAY, type Received, readFrames, TAKES_ERRORS } from './frames.ts';
import { type QueueInbox, SocketDelivery } from './queue-inbox.ts';
import type { Settings } from './settings.ts';

/** At a stop the socket is read until it has been silent for this long, but a busy sender is not waited for. */
const IDLE_AFTER_MS = 30;
const LONGEST_DRAIN_MS = 3000;
const MAX_UNSAVED = 5000;

/** A ROUTER drops replies beyond this for a peer that does not read them. It never waits, so sends need not take turns. */
const MAX_UNREAD_REPLIES = 100_000;

/** On a message that the worker had no handler for: the name that it was sent to. It waits in the worker's first queue. */
export const UNROUTED = 'x-holdfast-unrouted';

/** What is wrong with a message is in its headers, so that it is still known when the message comes from the store. */
export function decodeErrorOf(headers: Headers, malformed = 'malformed message'): Delivery['decodeError'] {
  if (headers[FRAMES] !== undefined) return { cause: 'decode', reason: malformed };
  const name = headers[UNROUTED];
  return name === undefined ? undefined : { cause: 'no-handler', reason: `this worker has no handler for ${name}` };
}

/** The receiving socket. It is read only while the worker has room, and that is what holds the sender back. */
export class Receiver {
  readonly endpoint: Endpoint<Pull | Subscriber | Router>;
  readonly #settings: Settings;
  readonly #consumer: Consumer;
  readonly #inboxes: readonly QueueInbox[];
  readonly #byName: ReadonlyMap<string, readonly QueueInbox[]>;
  #capacity: Resolvers<void> | undefined;
  #reading: Promise<void> | undefined;
  #received = 0;
  #draining = false;

  constructor(settings: Settings, consumer: Consumer, inboxes: readonly QueueInbox[]) {
    const { pattern, highWaterMark, sendTimeout } = settings;
    const Kind = { queue: Pull, fanout: Subscriber, rpc: Router }[pattern];
    const replies = pattern === 'rpc' && { sendHighWaterMark: MAX_UNREAD_REPLIES, sendTimeout: 0, linger: sendTimeout };
    const options = { receiveHighWaterMark: highWaterMark, linger: 0, ...replies };
    this.endpoint = new Endpoint<Pull | Subscriber | Router>(Kind, settings, options, (error) =>
      consumer.onError(error),
    );
    this.#settings = settings;
    this.#consumer = consumer;
    this.#inboxes = inboxes;
    this.#byName = new Map(inboxes.map((inbox) => [inbox.name, [inbox]]));
  }

  async start(): Promise<void> {
    const { socket } = this.endpoint;
    if (socket instanceof Subscriber) socket.subscribe(...this.#byName.keys());
    await this.endpoint.open();
    this.#reading = this.#read();
  }

  /** Who gets a message of this name. On fan-out it is every queue whose name is a prefix of it. */
  match(name: string): readonly QueueInbox[] {
    if (this.#settings.pattern === 'fanout') return this.#inboxes.filter((inbox) => name.startsWith(inbox.name));
    return this.#inboxes.length === 1 ? this.#inboxes : (this.#byName.get(name) ?? []);
  }

  /** Call this when a queue may have room again. */
  wake(): void {
    this.#capacity?.resolve();
    this.#capacity = undefined;
  }

  /** Saves in the store what has arrived, and then closes the socket. */
  async close(): Promise<void> {
    this.#draining = true;
    this.wake();
    if (this.#reading && !(await this.#waitUntilIdle()) && (await this.endpoint.stopListening()))
      await this.#waitUntilIdle();
    this.endpoint.close();
    await this.#reading;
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
      const received = readFrames(frames);
      // A SUB socket has matched the first frame, whatever that is.
      const name =
        pattern === 'fanout' && !received.name ? (frames[0] as Buffer).toString('utf8', 0, 255) : received.name;
      const matching = this.match(name);
      const headers =
        matching.length > 0 || received.malformed
          ? received.headers
          : { ...received.headers, [UNROUTED]: escapeControls(truncate(name, 255)) };
      const reply = peer && this.#createReply(peer, headers);
      for (const inbox of matching.length > 0 ? matching : this.#inboxes.slice(0, 1)) {
        while (!inbox.hasRoom && !this.#draining) {
          this.#capacity = withResolvers();
          await this.#capacity.promise;
        }
        const delivery = this.#createDelivery(inbox, received, headers, reply);
        // Jobs with keys go through the store, so that those which are handed back there stay ahead of later ones.
        if (!this.#draining && (reply || !inbox.consumed.ordered || delivery.decodeError)) inbox.deliver(delivery);
        else inbox.handBack(delivery);
        if (inbox.saving.size > MAX_UNSAVED) await inbox.saving.ended();
      }
    }
  }

  #createDelivery(
    inbox: QueueInbox,
    { name, body, malformed }: Received,
    headers: Headers,
    reply: Delivery['reply'],
  ): SocketDelivery {
    const now = Date.now();
    const usableName = name === inbox.name || identifier.read(name, '') === undefined ? inbox.name : name;
    const message = { id: randomUUID(), name: usableName, body, headers, priority: 0, enqueuedAt: now, dueAt: now };
    const job = fromWire(message, inbox.consumed.queue.format, this.#consumer.limits);
    return new SocketDelivery(inbox, job, decodeErrorOf(headers, malformed), reply);
  }

  #createReply(peer: Buffer, request: Headers): Delivery['reply'] {
    const id = request[CORRELATION_ID];
    if (id === undefined || ONE_WAY in request) return undefined;
    return (reply: Reply) => {
      const failed = 'error' in reply;
      if (failed && !(TAKES_ERRORS in request)) return;
      const headers = `${CORRELATION_ID}: ${id}${failed ? `\n${ERROR}: ${escapeControls(reply.error)}` : ''}`;
      void this.#send([peer, 'reply', headers, failed ? '' : reply.body]).catch(noop);
    };
  }

  async #send(frames: Body[]): Promise<void> {
    await (this.endpoint.socket as Router).send(frames);
  }
}
