import { abortable, noop } from '../../util/async.ts';
import { sleep } from '../../util/timers.ts';
import type { ConsumedQueue, Consumer, Delivery } from '../backend.ts';
import type { Connection } from './connection.ts';
import type { ConnectionManager } from './connection-manager.ts';
import { ConsumerChannel } from './consumer-channel.ts';
import type { ConsumerTimeout } from './consumer-timeout.ts';
import { lockName, tryLock } from './lock.ts';
import { checkPauseName } from './pause.ts';
import { QueueWatch } from './queue-watch.ts';
import type { Router } from './router.ts';
import type { Settings } from './settings.ts';
import { checkNotTaken, declareAll } from './topology.ts';

/** How often a consumer checks whether its queue is paused, and one that stands by tries for the lock. */
const CHECK_EVERY_MS = 1000;
const RETRY_AFTER_MS = 250;

/** The broker frees a dead worker's lock and requeues its jobs side by side. Those jobs have to be back first. */
const TAKE_OVER_AFTER_MS = 250;

/** What the subscriptions of one backend share. */
export interface Shared {
  readonly connections: ConnectionManager;
  readonly router: Router;
  readonly settings: Settings;
  readonly timeout: ConsumerTimeout;
}

/** Keeps a worker subscribed to one queue. It declares the queue and opens a channel, and does so again if that is lost. */
export class QueueSubscription {
  readonly #shared: Shared;
  readonly #consumer: Consumer;
  readonly #consumed: ConsumedQueue;
  readonly #stop = new AbortController();
  #channel: ConsumerChannel | undefined;
  #prefetch = 0;
  #lock: { connection: Connection; release(): Promise<void> } | undefined;
  #running: Promise<void> | undefined;

  constructor(shared: Shared, consumer: Consumer, consumed: ConsumedQueue) {
    this.#shared = shared;
    this.#consumer = consumer;
    this.#consumed = consumed;
  }

  get unsettled(): Delivery[] {
    return this.#channel?.unsettled ?? [];
  }

  /** Only the first declare can reject. Later failures are reported and tried again. */
  async start(): Promise<void> {
    const connection = await this.#shared.connections.connectWithTimeout();
    const { exclusive, queue } = this.#consumed;
    await checkPauseName(connection, queue.name);
    if (exclusive) await checkNotTaken(connection, queue.name, lockName(queue.name));
    await declareAll(connection, queue, this.#shared.settings);
    this.#running = this.#run();
  }

  setPrefetch(count: number): void {
    this.#prefetch = count;
    this.#channel?.setPrefetch(count);
  }

  async close(): Promise<void> {
    this.#stop.abort();
    await this.#running;
  }

  /** The lock outlasts a channel, so that no other worker starts a key while a handler here is still being aborted. */
  async #run(): Promise<void> {
    const { connections, router, settings } = this.#shared;
    const { queue, exclusive } = this.#consumed;
    const { signal } = this.#stop;
    for (let first = true; !signal.aborted; first = false) {
      try {
        const connection = await abortable(connections.connection(), signal);
        if (!first) await declareAll(connection, queue, settings);
        await router.holds.rebind(connection, queue.name);
        if (exclusive) await this.#takeLock(connection);
        await this.#consume(connection);
      } catch (error) {
        if (!signal.aborted)
          this.#consumer.onError((connections.down && connections.lastError) || (error as Error), queue.name);
      }
      await this.#channel?.close();
      this.#channel = undefined;
      await sleep(RETRY_AFTER_MS, undefined, { signal }).catch(noop);
    }
    await this.#lock?.release();
  }

  async #takeLock(connection: Connection): Promise<void> {
    const options = { signal: this.#stop.signal };
    for (let stoodBy = false; this.#lock?.connection !== connection; stoodBy = true) {
      const release = await tryLock(connection, this.#consumed.queue.name);
      if (release) this.#lock = { connection, release };
      if (stoodBy || !release) await sleep(release ? TAKE_OVER_AFTER_MS : CHECK_EVERY_MS, undefined, options);
    }
  }

  /** Returns when the subscription or the channel is closed from this side, and throws when the channel is lost. */
  async #consume(connection: Connection): Promise<void> {
    const { router, settings, timeout } = this.#shared;
    const watch = new QueueWatch(connection, this.#consumer, this.#consumed.queue.name, router.holds, settings);
    await watch.checkPause();
    const amqpChannel = await connection.channel();
    const lost = new AbortController();
    amqpChannel.on('error', (error) => {
      timeout.learnFrom(error);
      lost.abort(error);
    });
    amqpChannel.on('close', () => lost.abort(new Error('The channel was closed')));
    const isQuorum = settings.queueType === 'quorum';
    const channel = new ConsumerChannel(
      { connection, channel: amqpChannel, router, isQuorum },
      this.#consumer,
      this.#consumed,
    );
    this.#channel = channel;
    channel.setPrefetch(this.#prefetch);
    const ended = AbortSignal.any([lost.signal, this.#stop.signal]);
    while (!ended.aborted) {
      await sleep(CHECK_EVERY_MS, undefined, { signal: ended }).catch(noop);
      if (!ended.aborted) await abortable(this.#check(connection, watch, channel), ended).catch(noop);
    }
    if (!channel.closedOnPurpose) lost.signal.throwIfAborted();
  }

  async #check(connection: Connection, watch: QueueWatch, channel: ConsumerChannel): Promise<void> {
    await watch.checkPause();
    await channel.checkConsumer();
    // This counts as a use of the lock's queue, so that an `expires` policy leaves it alone.
    if (this.#lock) await connection.check(lockName(this.#consumed.queue.name));
    await watch.checkQueues();
  }
}
