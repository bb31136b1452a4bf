import {
  type Backend,
  type Capabilities,
  type Consumer,
  type Counts,
  type CursorStep,
  cutOff,
  type Delivery,
  type Outgoing,
  type QueueSpec,
  type Subscription,
} from '../../contract/index.ts';
import { ignore, within } from '../../support/async.ts';
import { browse } from './browse.ts';
import { advance } from './cursor.ts';
import { Feed } from './feed.ts';
import { Link } from './link.ts';
import { Migration } from './migration.ts';
import { Outlet } from './outlet.ts';
import { addressOf, type Settings } from './settings.ts';
import { deadQueue, declareAll, declarePause, pauseQueue } from './topology.ts';

/** What the broker adds to a hold, for its hops between queues. */
const HOPS = 100;
const CLOSE_WAIT = 1000;

export class RabbitmqBackend implements Backend {
  readonly name = 'rabbitmq';
  readonly address: string;
  readonly capabilities: Capabilities;
  readonly #settings: Settings;
  /** In an alarm the broker stops reading from any connection that publishes, so all else goes through another. */
  readonly #publishing: Link;
  readonly #consuming: Link;
  readonly #outlet: Outlet;
  readonly #feeds = new Set<Feed>();
  #closing: Promise<void> | undefined;

  constructor(settings: Settings) {
    const broker = { reached: false };
    this.#settings = settings;
    this.#publishing = new Link(settings, 'publisher', broker);
    this.#consuming = new Link(settings, 'consumer', broker);
    this.#outlet = new Outlet(this.#publishing, settings);
    this.address = settings.urls.map(addressOf).sort().join(',');
    this.capabilities = {
      unique: false,
      exclusive: true,
      // A new prefetch takes a new consumer, and a quorum queue reorders what was on its way to the old one.
      followsWindow: settings.queueType === 'classic',
      expiry: true,
      lateness: settings.deferGranularity + this.#outlet.holds.step + HOPS,
    };
  }

  get connected(): boolean {
    return !this.#publishing.down && !this.#consuming.down;
  }

  async declare(queue: QueueSpec): Promise<void> {
    await (await this.#consuming.soon()).control((channel) => declareAll(channel, queue, this.#settings));
  }

  publish(queue: QueueSpec, packets: readonly Outgoing[], signal?: AbortSignal): Promise<undefined> {
    return this.#outlet.publish(queue, packets, signal);
  }

  async consume(consumers: readonly Consumer[]): Promise<Subscription[]> {
    const feeds = consumers.map((consumer) => new Feed(this.#consuming, this.#outlet, this.#settings, consumer));
    const close = (feed: Feed): Promise<void> => feed.close().finally(() => this.#feeds.delete(feed));
    for (const feed of feeds) this.#feeds.add(feed);
    try {
      for (const feed of feeds) await feed.start();
    } catch (error) {
      await Promise.all(feeds.map(close));
      throw error;
    }
    return feeds.map((feed) => ({ refresh: () => feed.refresh(), close: () => close(feed) }));
  }

  close(): Promise<void> {
    this.#closing ??= (async () => {
      for (const feed of this.#feeds) cutOff(feed.consumer);
      await this.#outlet.close();
      await within(CLOSE_WAIT, Promise.all([...this.#feeds].map((feed) => feed.close())), ignore);
      await Promise.all([this.#publishing.close(), this.#consuming.close()]);
    })();
    return this.#closing;
  }

  async counts(queue: string): Promise<Counts> {
    const connection = await this.#consuming.soon();
    // In the order that jobs move, so that one on its way is counted twice rather than not at all.
    const held = await this.#outlet.holds.count(connection, queue);
    const ready = (await connection.check(queue))?.messageCount ?? 0;
    const dead = (await connection.check(deadQueue(queue)))?.messageCount ?? 0;
    return { ready, running: null, held, dead };
  }

  async *browseDead(queue: string): AsyncGenerator<Delivery[]> {
    yield* browse(await this.#consuming.soon(), this.#outlet, deadQueue(queue), queue);
  }

  async hasQueue(queue: string): Promise<boolean> {
    return (await (await this.#consuming.soon()).check(queue)) !== undefined;
  }

  async isPaused(queue: string): Promise<boolean> {
    return Boolean((await (await this.#consuming.soon()).check(pauseQueue(queue)))?.messageCount);
  }

  async setPaused(queue: string, paused: boolean): Promise<void> {
    const connection = await this.#consuming.soon();
    if ((await connection.control((channel) => declarePause(channel, queue))) === paused) return;
    if (paused) await this.#outlet.note(pauseQueue(queue));
    else await connection.control((channel) => channel.purgeQueue(pauseQueue(queue)));
  }

  async advance(queue: QueueSpec, cursor: string, step: CursorStep): Promise<void> {
    await advance(await this.#consuming.soon(), this.#outlet, this.#settings, { queue, cursor, step });
  }

  async migrate(queue: QueueSpec, apply: boolean): Promise<string[]> {
    return new Migration(await this.#consuming.soon(), this.#outlet, this.#settings, queue).run(apply);
  }
}
