import type { Consumer, Subscription } from '../../contract/index.ts';
import { abortable, ignore } from '../../support/async.ts';
import { sleep } from '../../support/timers.ts';
import type { Connection } from './connection.ts';
import { Inlet } from './inlet.ts';
import type { Link } from './link.ts';
import { tryLock } from './lock.ts';
import type { Outlet } from './outlet.ts';
import type { Settings } from './settings.ts';
import { declareAll, declarePause } from './topology.ts';

/** How often a consumer looks whether its queue is paused, and one that stands by tries for the lock. */
const LOOK_EVERY = 1000;
const TRY_AGAIN_AFTER = 250;

/** Keeps one consumer subscribed: it declares and opens a channel, and does so again whenever that is lost. */
export class Feed implements Subscription {
  readonly #link: Link;
  readonly #outlet: Outlet;
  readonly #settings: Settings;
  readonly consumer: Consumer;
  readonly #stop = new AbortController();
  #inlet: Inlet | undefined;
  #unlock: (() => Promise<void>) | undefined;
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
    await this.#declare(connection);
    this.#running = this.#run();
  }

  refresh(): void {
    this.#inlet?.refresh();
  }

  async close(): Promise<void> {
    this.#stop.abort();
    await this.#running;
  }

  #declare(connection: Connection): Promise<void> {
    return connection.control((channel) => declareAll(channel, this.consumer.queue, this.#settings));
  }

  async #run(): Promise<void> {
    const { signal } = this.#stop;
    for (let first = true; !signal.aborted; first = false) {
      try {
        const connection = await abortable(this.#link.connection(), signal);
        if (!first) {
          await this.#declare(connection);
          await this.#outlet.holds.rebind(connection, this.consumer.queue.name);
        }
        await this.#consume(connection);
      } catch (error) {
        if (!signal.aborted) this.consumer.report((this.#link.down && this.#link.lastError) || (error as Error));
      }
      await this.#inlet?.close();
      if (this.#inlet) this.consumer.revoke();
      await this.#unlock?.();
      this.#inlet = undefined;
      this.#unlock = undefined;
      await this.#pause(TRY_AGAIN_AFTER, signal);
    }
  }

  /** Returns when the feed is closed, and throws when the channel is lost. */
  async #consume(connection: Connection): Promise<void> {
    const { exclusive, queue } = this.consumer;
    while (exclusive && !this.#unlock) {
      this.#unlock = await tryLock(connection, queue.name);
      if (!this.#unlock) await sleep(LOOK_EVERY, undefined, { signal: this.#stop.signal });
    }
    await this.#lookAtPause(connection);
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
      if (!ended.aborted) await abortable(this.#lookAtPause(connection), ended).catch(ignore);
    }
    if (!inlet.closedOnPurpose) lost.signal.throwIfAborted();
  }

  /** The flag lives on one node. While that node is down, the queue stays as it was last seen. */
  async #lookAtPause(connection: Connection): Promise<void> {
    const paused = await connection.control((channel) => declarePause(channel, this.consumer.queue.name)).catch(ignore);
    if (typeof paused === 'boolean') this.consumer.setPaused(paused);
  }

  #pause(millis: number, signal: AbortSignal): Promise<void> {
    return sleep(millis, undefined, { signal }).catch(ignore);
  }
}
