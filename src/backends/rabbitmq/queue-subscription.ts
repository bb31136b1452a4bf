import type { Consumer, Subscription } from '../../contract/index.ts';
import { abortable, noop } from '../../util/async.ts';
import { sleep } from '../../util/timers.ts';
import type { Connection } from './connection.ts';
import type { ConnectionManager } from './connection-manager.ts';
import { ConsumerChannel } from './consumer-channel.ts';
import { lockName, tryLock } from './lock.ts';
import { checkPauseName } from './pause.ts';
import { QueueWatch } from './queue-watch.ts';
import type { Router } from './router.ts';
import type { Settings } from './settings.ts';
import { checkNotTaken, declareAll } from './topology.ts';

/** How often a consumer looks whether its queue is paused, and one that stands by tries for the lock. */
const CHECK_EVERY_MS = 1000;
const RETRY_AFTER_MS = 250;

/** The broker frees a dead worker's lock and requeues its jobs side by side. Those jobs have to be back first. */
const TAKE_OVER_AFTER_MS = 250;

/** Keeps one consumer subscribed: it declares and opens a channel, and does so again whenever that is lost. */
export class QueueSubscription implements Subscription {
  readonly #connections: ConnectionManager;
  readonly #router: Router;
  readonly #settings: Settings;
  readonly consumer: Consumer;
  readonly #stop = new AbortController();
  #channel: ConsumerChannel | undefined;
  #unlock: (() => Promise<void>) | undefined;
  #lockedOn: Connection | undefined;
  #running: Promise<void> | undefined;

  constructor(connections: ConnectionManager, router: Router, settings: Settings, consumer: Consumer) {
    this.#connections = connections;
    this.#router = router;
    this.#settings = settings;
    this.consumer = consumer;
  }

  /** Only the first declare can reject. Later failures are reported and tried again. */
  async start(): Promise<void> {
    const connection = await this.#connections.connectWithTimeout();
    const { exclusive, queue } = this.consumer;
    await checkPauseName(connection, queue.name);
    if (exclusive) await checkNotTaken(connection, queue.name, lockName(queue.name));
    await declareAll(connection, queue, this.#settings);
    this.#running = this.#run();
  }

  refresh(): void {
    this.#channel?.refresh();
  }

  async close(): Promise<void> {
    this.#stop.abort();
    await this.#running;
  }

  async #run(): Promise<void> {
    const { signal } = this.#stop;
    for (let first = true; !signal.aborted; first = false) {
      let keepLock = false;
      try {
        const connection = await abortable(this.#connections.connection(), signal);
        if (!first) {
          await declareAll(connection, this.consumer.queue, this.#settings);
        }
        await this.#router.holds.rebind(connection, this.consumer.queue.name);
        await this.#consume(connection);
        keepLock = !signal.aborted;
      } catch (error) {
        if (!signal.aborted)
          this.consumer.report((this.#connections.down && this.#connections.lastError) || (error as Error));
      }
      await this.#channel?.close();
      if (this.#channel) this.consumer.revoke();
      this.#channel = undefined;
      if (!keepLock) await this.#releaseLock();
      await this.#pause(RETRY_AFTER_MS, signal);
    }
    await this.#releaseLock();
  }

  async #releaseLock(): Promise<void> {
    await this.#unlock?.();
    this.#unlock = undefined;
  }

  /** Returns when the feed or the channel is closed from this side, and throws when the channel is lost. */
  async #consume(connection: Connection): Promise<void> {
    const { exclusive, queue } = this.consumer;
    if (exclusive && this.#lockedOn !== connection) await this.#releaseLock();
    for (let stoodBy = false; exclusive && !this.#unlock; stoodBy = true) {
      this.#unlock = await tryLock(connection, queue.name);
      this.#lockedOn = connection;
      if (this.#unlock && !stoodBy) break;
      await sleep(this.#unlock ? TAKE_OVER_AFTER_MS : CHECK_EVERY_MS, undefined, { signal: this.#stop.signal });
    }
    const watch = new QueueWatch(connection, this.consumer, this.#router.holds, this.#settings);
    await watch.checkPause();
    const channel = await connection.channel();
    const lost = new AbortController();
    channel.on('error', (error) => lost.abort(error));
    channel.on('close', () => lost.abort(new Error('The channel was closed')));
    const consumerChannel = new ConsumerChannel(
      connection,
      channel,
      this.consumer,
      this.#router,
      this.#settings.queueType === 'quorum',
    );
    this.#channel = consumerChannel;
    const ended = AbortSignal.any([lost.signal, this.#stop.signal]);
    while (!ended.aborted) {
      consumerChannel.refresh();
      await this.#pause(CHECK_EVERY_MS, ended);
      if (!ended.aborted) await abortable(this.#check(connection, watch, consumerChannel), ended).catch(noop);
    }
    if (!consumerChannel.closedOnPurpose) lost.signal.throwIfAborted();
  }

  async #check(connection: Connection, watch: QueueWatch, consumerChannel: ConsumerChannel): Promise<void> {
    await watch.checkPause();
    await consumerChannel.checkConsumer();
    // This counts as a use of the lock's queue, so that an `expires` policy leaves it alone.
    if (this.#unlock) await connection.check(lockName(this.consumer.queue.name));
    await watch.checkQueues();
  }

  #pause(millis: number, signal: AbortSignal): Promise<void> {
    return sleep(millis, undefined, { signal }).catch(noop);
  }
}
