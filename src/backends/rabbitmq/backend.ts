import {
  type Backend,
  type Capabilities,
  type Consumer,
  type Counts,
  type DeadEntry,
  notifyClosed,
  type Outgoing,
  type QueueSpec,
  type ScheduleStep,
  type Subscription,
} from '../../contract/index.ts';
import { noop, withTimeout } from '../../util/async.ts';
import { Browser } from './browse.ts';
import { ConnectionManager } from './connection-manager.ts';
import { Migration } from './migration.ts';
import { isPaused, setPaused } from './pause.ts';
import { QueueSubscription } from './queue-subscription.ts';
import { Router } from './router.ts';
import { ScheduleStates } from './schedule-states.ts';
import { addressOf, type Settings } from './settings.ts';
import { deadQueue, declareAll, isQuorumQueue } from './topology.ts';

/** What the broker adds to a hold, for its hops between queues. */
const HOP_DELAY_MS = 100;
const CLOSE_WAIT_MS = 1000;

export class RabbitmqBackend implements Backend {
  readonly name = 'rabbitmq';
  readonly address: string;
  readonly capabilities: Capabilities;
  readonly #settings: Settings;
  /** In an alarm the broker stops reading from any connection that publishes, so all else goes through another. */
  readonly #publishing: ConnectionManager;
  readonly #consuming: ConnectionManager;
  /** Reading dead letters takes many messages at once. If the broker objects, no worker loses its connection. */
  readonly #browsing: ConnectionManager;
  readonly #router: Router;
  readonly #cursors: ScheduleStates;
  readonly #feeds = new Set<QueueSubscription>();
  #closing: Promise<void> | undefined;

  constructor(settings: Settings) {
    const broker = { reached: false };
    this.#settings = settings;
    this.#publishing = new ConnectionManager(settings, 'publisher', broker);
    this.#consuming = new ConnectionManager(settings, 'consumer', broker);
    this.#browsing = new ConnectionManager(settings, 'admin', broker);
    this.#router = new Router(this.#publishing, settings);
    this.#cursors = new ScheduleStates(this.#router, settings);
    this.address = settings.urls.map(addressOf).sort().join(',');
    this.capabilities = {
      unique: false,
      exclusive: true,
      // A new prefetch takes a new consumer, and a quorum queue reorders what was on its way to the old one.
      followsWindow: settings.queueType === 'classic',
      expiry: true,
      lateness: settings.deferGranularity + this.#router.holds.step + HOP_DELAY_MS,
    };
  }

  get connected(): boolean {
    return !this.#publishing.down && !this.#consuming.down;
  }

  async declare(queue: QueueSpec): Promise<void> {
    await declareAll(await this.#consuming.connectWithTimeout(), queue, this.#settings);
  }

  publish(queue: QueueSpec, packets: readonly Outgoing[], signal?: AbortSignal): Promise<undefined> {
    return this.#router.publish(queue, packets, signal);
  }

  async consume(consumers: readonly Consumer[]): Promise<Subscription[]> {
    const feeds = consumers.map(
      (consumer) => new QueueSubscription(this.#consuming, this.#router, this.#settings, consumer),
    );
    const close = (feed: QueueSubscription): Promise<void> => feed.close().finally(() => this.#feeds.delete(feed));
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
      for (const feed of this.#feeds) notifyClosed(feed.consumer);
      await this.#router.close();
      await withTimeout(CLOSE_WAIT_MS, Promise.all([...this.#feeds].map((feed) => feed.close())), noop);
      await Promise.all([this.#publishing.close(), this.#consuming.close(), this.#browsing.close()]);
    })();
    return this.#closing;
  }

  async counts(queue: string): Promise<Counts> {
    const connection = await this.#consuming.connectWithTimeout();
    // In the order that jobs move, so that one on its way is counted twice rather than not at all.
    const held = await this.#router.holds.count(connection, queue);
    const ready = (await connection.check(queue))?.messageCount ?? 0;
    const dead = (await connection.check(deadQueue(queue)))?.messageCount ?? 0;
    return { ready, running: null, held, dead };
  }

  async *browseDead(queue: string): AsyncGenerator<DeadEntry[]> {
    const connection = await this.#browsing.connectWithTimeout();
    const dead = deadQueue(queue);
    if (!(await connection.check(dead))) return;
    const isQuorum = await isQuorumQueue(connection, dead, this.#settings.queueType);
    yield* new Browser(this.#browsing, this.#router, dead, queue).pages(isQuorum);
  }

  async hasQueue(queue: string): Promise<boolean> {
    return (await (await this.#consuming.connectWithTimeout()).check(queue)) !== undefined;
  }

  async isPaused(queue: string): Promise<boolean> {
    return isPaused(await this.#consuming.connectWithTimeout(), queue);
  }

  async setPaused(queue: string, paused: boolean): Promise<void> {
    await setPaused(await this.#consuming.connectWithTimeout(), this.#router, queue, paused);
  }

  async advance(queue: QueueSpec, cursor: string, step: ScheduleStep): Promise<void> {
    await this.#cursors.advance(await this.#consuming.connectWithTimeout(), queue, cursor, step);
  }

  async cursorNames(queue: string): Promise<string[]> {
    return this.#cursors.names(await this.#consuming.connectWithTimeout(), queue);
  }

  async migrate(queue: QueueSpec, apply: boolean): Promise<string[]> {
    return new Migration(
      this.#browsing,
      await this.#browsing.connectWithTimeout(),
      this.#router,
      this.#settings,
      queue,
    ).run(apply);
  }
}
