import type { NewJob } from '../../definitions/job-record.ts';
import type { QueueSpec } from '../../definitions/queue.ts';
import { toWire } from '../../formats/wire.ts';
import { noop, withTimeout } from '../../util/async.ts';
import type { Backend, Consumer, Subscription, Traits } from '../backend.ts';
import type { QueueAdmin, Schedules } from '../features.ts';
import { createQueueAdmin } from './admin.ts';
import { ConnectionManager } from './connection-manager.ts';
import { ConsumerTimeout } from './consumer-timeout.ts';
import { Migration } from './migration.ts';
import { Router } from './router.ts';
import { ScheduleStates } from './schedule-states.ts';
import { addressOf, type Settings } from './settings.ts';
import { RabbitmqSubscription } from './subscription.ts';
import { declareAll } from './topology.ts';

/** What the broker adds to a hold, for its hops between queues. */
const HOP_DELAY_MS = 100;
const CLOSE_WAIT_MS = 1000;

export class RabbitmqBackend implements Backend {
  readonly name = 'rabbitmq';
  readonly address: string;
  readonly traits: Traits;
  readonly admin: QueueAdmin;
  readonly #settings: Settings;
  /** In an alarm the broker stops reading from any connection that publishes, so all else goes through another. */
  readonly #publishing: ConnectionManager;
  readonly #consuming: ConnectionManager;
  /** Reading dead letters takes many messages at once. If the broker objects, no worker loses its connection. */
  readonly #browsing: ConnectionManager;
  readonly #router: Router;
  readonly #scheduleStates: ScheduleStates;
  readonly #subscriptions = new Set<RabbitmqSubscription>();
  readonly #consumerTimeout = new ConsumerTimeout();
  #closing: Promise<void> | undefined;

  constructor(settings: Settings) {
    const broker = { reached: false };
    this.#settings = settings;
    this.#publishing = new ConnectionManager(settings, 'publisher', broker);
    this.#consuming = new ConnectionManager(settings, 'consumer', broker);
    this.#browsing = new ConnectionManager(settings, 'admin', broker);
    this.#router = new Router(this.#publishing, settings);
    this.#scheduleStates = new ScheduleStates(this.#router, settings);
    this.address = settings.urls.map(addressOf).sort().join(',');
    this.admin = createQueueAdmin(this.#consuming, this.#browsing, this.#router, settings);
    this.traits = {
      // A new prefetch takes a new consumer, and a quorum queue reorders what was on its way to the old one.
      fixedPrefetch: settings.queueType === 'quorum',
      enforcesTtl: true,
      maxDelayErrorMs: settings.deferGranularity + this.#router.holds.step + HOP_DELAY_MS,
    };
  }

  get connected(): boolean {
    return !this.#publishing.down && !this.#consuming.down;
  }

  async declare(queue: QueueSpec): Promise<void> {
    await declareAll(await this.#consuming.connectWithTimeout(), queue, this.#settings);
  }

  enqueue(queue: QueueSpec, jobs: readonly NewJob[], signal?: AbortSignal): Promise<undefined> {
    return this.#router.publish(
      queue,
      jobs.map((job) => toWire(job, queue.name, queue.format)),
      signal,
    );
  }

  async subscribe(consumer: Consumer): Promise<Subscription> {
    const shared = {
      connections: this.#consuming,
      router: this.#router,
      settings: this.#settings,
      timeout: this.#consumerTimeout,
    };
    const subscription = new RabbitmqSubscription(shared, consumer, () => this.#subscriptions.delete(subscription));
    this.#subscriptions.add(subscription);
    try {
      await subscription.start();
    } catch (error) {
      await subscription.close();
      throw error;
    }
    return subscription;
  }

  close(): Promise<void> {
    this.#closing ??= (async () => {
      for (const subscription of this.#subscriptions) subscription.backendClosing();
      await this.#router.close();
      await withTimeout(CLOSE_WAIT_MS, Promise.all([...this.#subscriptions].map((one) => one.close())), noop);
      await Promise.all([this.#publishing.close(), this.#consuming.close(), this.#browsing.close()]);
    })();
    return this.#closing;
  }

  readonly schedules: Schedules = {
    advance: async (queue, name, step) =>
      this.#scheduleStates.advance(await this.#consuming.connectWithTimeout(), queue, name, step),
    names: async (queue) => this.#scheduleStates.names(await this.#consuming.connectWithTimeout(), queue),
  };

  readonly topology: Backend['topology'] = {
    migrate: async (queue, apply) => {
      const connection = await this.#browsing.connectWithTimeout();
      return new Migration(this.#browsing, connection, this.#router, this.#settings, queue).run(apply);
    },
  };
}
