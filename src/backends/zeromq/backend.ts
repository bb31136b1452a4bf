import {
  type Backend,
  type Capabilities,
  type Consumer,
  type Counts,
  closedError,
  type DeadEntry,
  type Outgoing,
  type QueueSpec,
  type Reply,
  type Subscription,
  unsupported,
} from '../../contract/index.ts';
import { noop } from '../../util/async.ts';
import { DefaultStore } from './default-store.ts';
import { CORRELATION_ID, ONE_WAY } from './frames.ts';
import { Outbox } from './outbox.ts';
import { Receiver } from './receiver.ts';
import { Requests } from './requests.ts';
import { Sender } from './sender.ts';
import type { Settings } from './settings.ts';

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
  readonly capabilities: Capabilities;
  readonly #settings: Settings;
  readonly #default: DefaultStore | undefined;
  #sending: Sending | undefined;
  #receiver: Receiver | undefined;
  #closing: Promise<void> | undefined;

  constructor(settings: Settings) {
    this.#settings = settings;
    this.#default = settings.store ? undefined : new DefaultStore(settings);
    // Connected workers share a queue's messages between them, and know nothing of each other.
    const exclusive = settings.binds || settings.pattern === 'fanout';
    this.capabilities = {
      unique: false,
      exclusive,
      followsWindow: true,
      expiry: false,
      lateness: this.store.capabilities.lateness,
    };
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

  publish(
    queue: QueueSpec,
    packets: readonly Outgoing[],
    signal?: AbortSignal,
  ): Promise<readonly string[] | undefined> {
    try {
      if (this.#receiver) return this.store.publish(this.#ownQueue(queue), packets, signal);
      const { sender, outbox, requests } = this.#sender();
      if (requests) packets = packets.map(asOneWay);
      const now = Date.now();
      return packets.some(({ dueAt }) => dueAt > now)
        ? outbox.hold(queue.name, packets, signal)
        : sender.send(queue.name, packets, signal);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  async request(queue: QueueSpec, packet: Outgoing, timeout: number, signal?: AbortSignal): Promise<Reply> {
    if (this.#receiver)
      throw unsupported(this, 'send a request from the end that answers. Give the requester a zmqRpc of its own');
    const { requests } = this.#sender();
    if (!requests) throw unsupported(this, `carry a reply on a ${this.#settings.pattern} socket. Requests need zmqRpc`);
    return requests.send(queue.name, packet, timeout, signal);
  }

  async consume(consumers: readonly Consumer[]): Promise<Subscription[]> {
    await this.#default?.reserve();
    if (this.#closing) throw closedError(this.name);
    if (this.#sending)
      throw unsupported(this, 'receive after it has sent. Start the worker first, or give it a backend of its own');
    if (this.#receiver?.closed === false)
      throw unsupported(this, 'feed two workers from one socket. Give one worker all the handlers');
    // After a restart it takes the same port again, which matters if that was chosen by the system.
    const endpoint = this.#receiver?.endpoint.address ?? this.#settings.endpoint;
    this.#receiver = new Receiver({ ...this.#settings, endpoint }, consumers, this.store);
    return this.#receiver.start();
  }

  route(name: string): string | undefined {
    return this.#receiver?.match(name)[0]?.consumer.queue.name;
  }

  close(): Promise<void> {
    this.#closing ??= (async () => {
      await this.#receiver?.backendClosing().catch(noop);
      await this.#sending?.sender.close();
      this.#sending?.requests?.close();
      await this.#sending?.outbox.close();
      await this.#default?.close();
    })();
    return this.#closing;
  }

  counts(queue: string): Promise<Counts> {
    return this.store.counts(queue);
  }

  browseDead(queue: string): AsyncIterable<readonly DeadEntry[]> {
    return this.store.browseDead(queue);
  }

  hasQueue(queue: string): Promise<boolean> {
    return this.store.hasQueue(queue);
  }

  isPaused(queue: string): Promise<boolean> {
    return this.store.isPaused(queue);
  }

  setPaused(queue: string, paused: boolean): Promise<void> {
    return this.store.setPaused(queue, paused);
  }

  get listQueues(): Backend['listQueues'] {
    return this.store.listQueues?.bind(this.store);
  }

  get listHeld(): Backend['listHeld'] {
    return this.store.listHeld?.bind(this.store);
  }

  get cancel(): Backend['cancel'] {
    return this.store.cancel?.bind(this.store);
  }

  get release(): Backend['release'] {
    return this.store.release?.bind(this.store);
  }

  get store(): Backend {
    return this.#settings.store ?? (this.#default as DefaultStore).backend;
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
    if (own) return own.consumer.queue;
    throw unsupported(
      this,
      `send ${name} from the receiving end of ${this.address}. Give the sender a backend of its own`,
    );
  }
}

function asOneWay(packet: Outgoing): Outgoing {
  return CORRELATION_ID in packet.headers ? { ...packet, headers: { ...packet.headers, [ONE_WAY]: '1' } } : packet;
}
