import {
  type Backend,
  type Capabilities,
  type Consumer,
  type Counts,
  type CursorStep,
  cutOff,
  type DeadEntry,
  type Outgoing,
  type QueueSpec,
  type Subscription,
} from '../../contract/index.ts';
import { ignore, within } from '../../support/async.ts';
import { Browser } from './browse.ts';
import { Cursors } from './cursor.ts';
import { Feed } from './feed.ts';
import { Link } from './link.ts';
import { Migration } from './migration.ts';
import { Outlet } from './outlet.ts';
import { isPaused, setPaused } from './pause.ts';
import { addressOf, type Settings } from './settings.ts';
import { deadQueue, declareAll, isQuorumQueue } from './topology.ts';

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
  /** Reading dead letters takes many messages at once. If the broker objects, no worker loses its connection. */
  readonly #browsing: Link;
  readonly #outlet: Outlet;
  readonly #cursors: Cursors;
  readonly #feeds = new Set<Feed>();
  #closing: Promise<void> | undefined;

  constructor(settings: Settings) {
    const broker = { reached: false };
    this.#settings = settings;
    this.#publishing = new Link(settings, 'publisher', broker);
    this.#consuming = new Link(settings, 'consumer', broker);
    this.#browsing = new Link(settings, 'admin', broker);
    this.#outlet = new Outlet(this.#publishing, settings);
    this.#cursors = new Cursors(this.#outlet, settings);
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
    await declareAll(await this.#consuming.soon(), queue, this.#settings);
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
      await Promise.all([this.#publishing.close(), this.#consuming.close(), this.#browsing.close()]);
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

  async *browseDead(queue: string): AsyncGenerator<DeadEntry[]> {
    const connection = await this.#browsing.soon();
    const dead = deadQueue(queue);
    if (!(await connection.check(dead))) return;
    const isQuorum = await isQuorumQueue(connection, dead, this.#settings.queueType);
    yield* new Browser(this.#browsing, this.#outlet, dead, queue).pages(isQuorum);
  }

  async hasQueue(queue: string): Promise<boolean> {
    return (await (await this.#consuming.soon()).check(queue)) !== undefined;
  }

  async isPaused(queue: string): Promise<boolean> {
    return isPaused(await this.#consuming.soon(), queue);
  }

  async setPaused(queue: string, paused: boolean): Promise<void> {
    await setPaused(await this.#consuming.soon(), this.#outlet, queue, paused);
  }

  async advance(queue: QueueSpec, cursor: string, step: CursorStep): Promise<void> {
    await this.#cursors.advance(await this.#consuming.soon(), queue, cursor, step);
  }

  async cursorNames(queue: string): Promise<string[]> {
    return this.#cursors.names(await this.#consuming.soon(), queue);
  }

  async migrate(queue: QueueSpec, apply: boolean): Promise<string[]> {
    return new Migration(this.#browsing, await this.#browsing.soon(), this.#outlet, this.#settings, queue).run(apply);
  }
}
