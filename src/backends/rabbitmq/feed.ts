import type { Consumer, Subscription } from '../../contract/index.ts';
import { abortable, ignore } from '../../support/async.ts';
import { sleep } from '../../support/timers.ts';
import type { Connection } from './connection.ts';
import { Inlet } from './inlet.ts';
import type { Link } from './link.ts';
import { lockName, tryLock } from './lock.ts';
import type { Outlet } from './outlet.ts';
import { checkPauseName } from './pause.ts';
import { QueueWatch } from './queue-watch.ts';
import type { Settings } from './settings.ts';
import { checkNotTaken, declareAll } from './topology.ts';

/** How often a consumer looks whether its queue is paused, and one that stands by tries for the lock. */
const LOOK_EVERY = 1000;
const TRY_AGAIN_AFTER = 250;

/** The broker frees a dead worker's lock and requeues its jobs side by side. Those jobs have to be back first. */
const TAKE_OVER_AFTER_MS = 250;

/** Keeps one consumer subscribed: it declares and opens a channel, and does so again whenever that is lost. */
export class Feed implements Subscription {
  readonly #link: Link;
  readonly #outlet: Outlet;
  readonly #settings: Settings;
  readonly consumer: Consumer;
  readonly #stop = new AbortController();
  #inlet: Inlet | undefined;
  #unlock: (() => Promise<void>) | undefined;
  #lockedOn: Connection | undefined;
  #running: Promise<void> | undefined;

  constructor(link: Link, outlet: Outlet, settings: Settings, consumer: Consumer) {
    this.#link = link;
    this.#outlet = outlet;
    this.#settings = settings;
    this.consumer = consumer;
  }

  /** Only the first declare can reject. Later failures are reported and tried again. */
  async start(): Promise<void> {
    const connection = await this.#link.soon();
    const { exclusive, queue } = this.consumer;
    await checkPauseName(connection, queue.name);
    if (exclusive) await checkNotTaken(connection, queue.name, lockName(queue.name));
    await declareAll(connection, queue, this.#settings);
    this.#running = this.#run();
  }

  refresh(): void {
    this.#inlet?.refresh();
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
        const connection = await abortable(this.#link.connection(), signal);
        if (!first) {
          await declareAll(connection, this.consumer.queue, this.#settings);
        }
        await this.#outlet.holds.rebind(connection, this.consumer.queue.name);
        await this.#consume(connection);
        keepLock = !signal.aborted;
      } catch (error) {
        if (!signal.aborted) this.consumer.report((this.#link.down && this.#link.lastError) || (error as Error));
      }
      await this.#inlet?.close();
      if (this.#inlet) this.consumer.revoke();
      this.#inlet = undefined;
      if (!keepLock) await this.#releaseLock();
      await this.#pause(TRY_AGAIN_AFTER, signal);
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
      await sleep(this.#unlock ? TAKE_OVER_AFTER_MS : LOOK_EVERY, undefined, { signal: this.#stop.signal });
    }
    const watch = new QueueWatch(connection, this.consumer, this.#outlet.holds, this.#settings);
    await watch.lookAtPause();
    const channel = await connection.channel();
    const lost = new AbortController();
    channel.on('error', (error) => lost.abort(error));
    channel.on('close', () => lost.abort(new Error('The channel was closed')));
    const inlet = new Inlet(connection, channel, this.consumer, this.#outlet, this.#settings.queueType === 'quorum');
    this.#inlet = inlet;
    const ended = AbortSignal.any([lost.signal, this.#stop.signal]);
    while (!ended.aborted) {
      inlet.refresh();
      await this.#pause(LOOK_EVERY, ended);
      if (!ended.aborted) await abortable(this.#look(connection, watch, inlet), ended).catch(ignore);
    }
    if (!inlet.closedOnPurpose) lost.signal.throwIfAborted();
  }

  async #look(connection: Connection, watch: QueueWatch, inlet: Inlet): Promise<void> {
    await watch.lookAtPause();
    await inlet.checkConsumer();
    // This counts as a use of the lock's queue, so that an `expires` policy leaves it alone.
    if (this.#unlock) await connection.check(lockName(this.consumer.queue.name));
    await watch.lookAtQueues();
  }

  #pause(millis: number, signal: AbortSignal): Promise<void> {
    return sleep(millis, undefined, { signal }).catch(ignore);
  }
}
