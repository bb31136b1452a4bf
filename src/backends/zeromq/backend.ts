import type { NewJob } from '../../definitions/job-record.ts';
import type { QueueSpec } from '../../definitions/queue.ts';
import { toWire, type WireMessage } from '../../formats/wire.ts';
import { noop } from '../../util/async.ts';
import type { Backend, Consumer, Subscription, Traits } from '../backend.ts';
import { closedError, unsupported } from '../errors.ts';
import type { JobLookup, QueueAdmin, Rpc } from '../features.ts';
import { DefaultStore } from './default-store.ts';
import { CORRELATION_ID, ONE_WAY } from './frames.ts';
import { Outbox } from './outbox.ts';
import type { Receiver } from './receiver.ts';
import { Requests } from './requests.ts';
import { Sender } from './sender.ts';
import type { Settings } from './settings.ts';
import { ZmqSubscription } from './subscription.ts';

interface Sending {
  readonly sender: Sender;
  readonly outbox: Outbox;
  readonly requests: Requests | undefined;
}

/**
 * One endpoint. A worker makes it the receiving end, and otherwise it is the sending end.
 * Whatever has to last is the store's business, and so is everything that the admin asks.
 */
export class ZmqBackend implements Backend {
  readonly name = 'zeromq';
  readonly #settings: Settings;
  readonly #default: DefaultStore | undefined;
  #sending: Sending | undefined;
  #subscription: ZmqSubscription | undefined;
  #closing: Promise<void> | undefined;

  constructor(settings: Settings) {
    this.#settings = settings;
    this.#default = settings.store ? undefined : new DefaultStore(settings);
  }

  /** A wildcard is given as loopback, which is where this machine reaches it. */
  get address(): string {
    const { address } = this.#receiver?.endpoint ??
      this.#sending?.sender.endpoint ?? { address: this.#settings.endpoint };
    return address.replace(/\/\/(\*|0\.0\.0\.0):/, '//127.0.0.1:');
  }

  get connected(): boolean {
    return (this.#receiver?.endpoint ?? this.#sending?.sender.endpoint)?.connected ?? true;
  }

  async open(): Promise<string> {
    if (!this.#receiver) await this.#sender().sender.opened;
    return this.address;
  }

  async declare(queue: QueueSpec): Promise<void> {
    if (this.#receiver) this.#ownQueue(queue);
    else await this.open();
  }

  enqueue(queue: QueueSpec, jobs: readonly NewJob[], signal?: AbortSignal): Promise<readonly string[] | undefined> {
    try {
      if (this.#receiver) return this.store.enqueue(this.#ownQueue(queue), jobs, signal);
      const { sender, outbox, requests } = this.#sender();
      let messages = jobs.map((job) => toWire(job, queue.name, queue.format));
      if (requests) messages = messages.map(asOneWay);
      const now = Date.now();
      return messages.some(({ dueAt }) => dueAt > now)
        ? outbox.hold(queue.name, messages, signal)
        : sender.send(queue.name, messages, signal);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  async subscribe(consumer: Consumer): Promise<Subscription> {
    const { binds, pattern } = this.#settings;
    const exclusive = consumer.queues.find((consumed) => consumed.exclusive)?.queue.name;
    // Workers that connect share a queue's messages between them, and know nothing of each other.
    if (exclusive !== undefined && !binds && pattern !== 'fanout') {
      const way = 'Set exclusive: false on the queue if keys only need to hold within each worker';
      throw unsupported(this, `keep ${exclusive} to one worker at a time, as keys and exclusive need. ${way}`);
    }
    await this.#default?.reserve();
    if (this.#closing) throw closedError(this.name);
    if (this.#sending)
      throw unsupported(this, 'receive after it has sent. Start the worker first, or give it a backend of its own');
    if (this.#subscription?.closed === false)
      throw unsupported(this, 'feed two workers from one socket. Give one worker all the handlers');
    // After a restart it takes the same port again, which matters if that was chosen by the system.
    const endpoint = this.#receiver?.endpoint.address ?? this.#settings.endpoint;
    const subscription = new ZmqSubscription({ ...this.#settings, endpoint }, consumer, this.store);
    this.#subscription = subscription;
    await subscription.start();
    return subscription;
  }

  close(): Promise<void> {
    this.#closing ??= (async () => {
      await this.#subscription?.backendClosing().catch(noop);
      await this.#sending?.sender.close();
      this.#sending?.requests?.close();
      await this.#sending?.outbox.close();
      await this.#default?.close();
    })();
    return this.#closing;
  }

  readonly rpc: Rpc = {
    request: async (queue, job, timeout, signal) => {
      if (this.#receiver)
        throw unsupported(this, 'send a request from the end that answers. Give the requester a zmqRpc of its own');
      const { requests } = this.#sender();
      if (!requests)
        throw unsupported(this, `carry a reply on a ${this.#settings.pattern} socket. Requests need zmqRpc`);
      return requests.send(queue.name, toWire(job, queue.name, queue.format), timeout, signal);
    },
  };

  readonly routing: Backend['routing'] = { queueFor: (name) => this.#receiver?.match(name)[0]?.name };

  get traits(): Traits {
    return this.store.traits;
  }

  get admin(): QueueAdmin {
    return this.store.admin;
  }

  get lookup(): JobLookup | undefined {
    return this.store.lookup;
  }

  get store(): Backend {
    return this.#settings.store ?? (this.#default as DefaultStore).backend;
  }

  get #receiver(): Receiver | undefined {
    return this.#subscription?.receiver;
  }

  #sender(): Sending {
    if (this.#closing) throw closedError(this.name);
    if (this.#sending) return this.#sending;
    const sender = new Sender(this.#settings);
    const outbox = new Outbox(this.#settings.endpoint, this.store, sender);
    this.#sending = { sender, outbox, requests: this.#settings.pattern === 'rpc' ? new Requests(sender) : undefined };
    sender.opened.then(
      () => outbox.resume().catch(noop),
      () => {
        // The next call tries to bind again.
        this.#sending?.requests?.close();
        this.#sending = undefined;
      },
    );
    return this.#sending;
  }

  /** The receiving end cannot send. What is enqueued there for its own worker goes straight into the store. */
  #ownQueue({ name }: QueueSpec): QueueSpec {
    if (this.#closing) throw closedError(this.name);
    const own = this.#settings.pattern === 'fanout' ? undefined : this.#receiver?.match(name)[0];
    if (own) return own.consumed.queue;
    throw unsupported(
      this,
      `send ${name} from the receiving end of ${this.address}. Give the sender a backend of its own`,
    );
  }
}

function asOneWay(message: WireMessage): WireMessage {
  return CORRELATION_ID in message.headers ? { ...message, headers: { ...message.headers, [ONE_WAY]: '1' } } : message;
}
