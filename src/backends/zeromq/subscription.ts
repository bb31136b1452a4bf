import { type NewJob, without } from '../../definitions/job-record.ts';
import { fromWire, toWire } from '../../formats/wire.ts';
import { PendingTasks } from '../../util/async.ts';
import { sleep } from '../../util/timers.ts';
import type { Backend, Consumer, Delivery, Settlement, SettleResult, Subscription, Transition } from '../backend.ts';
import { notifyClosed } from '../errors.ts';
import { QueueInbox, SocketDelivery } from './queue-inbox.ts';
import { decodeErrorOf, Receiver, UNROUTED } from './receiver.ts';
import type { Settings } from './settings.ts';

const RETRY_AFTER_MS = 1000;

/** A worker's deliveries, which come from the socket and from the store. */
export class ZmqSubscription implements Subscription {
  readonly receiver: Receiver;
  readonly #consumer: Consumer;
  readonly #store: Backend;
  readonly #inboxes = new Map<string, QueueInbox>();
  readonly #writing = new PendingTasks();
  #fromStore: Subscription | undefined;
  #closing: Promise<void> | undefined;

  constructor(settings: Settings, consumer: Consumer, store: Backend) {
    this.#consumer = consumer;
    this.#store = store;
    for (const consumed of consumer.queues)
      this.#inboxes.set(consumed.queue.name, new QueueInbox(consumed, consumer, store, () => this.receiver.wake()));
    this.receiver = new Receiver(settings, consumer, [...this.#inboxes.values()]);
  }

  get closed(): boolean {
    return this.#closing !== undefined;
  }

  async start(): Promise<void> {
    try {
      this.#fromStore = await this.#store.subscribe({
        ...this.#consumer,
        onJobs: (queue, deliveries) => this.#deliverStored(queue, deliveries),
      });
      await this.receiver.start();
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  setPrefetch(queue: string, count: number): void {
    const inbox = this.#inboxes.get(queue) as QueueInbox;
    inbox.inFlight.prefetch = count;
    this.#update(inbox);
  }

  async settle(batch: readonly Settlement[]): Promise<SettleResult> {
    const result = { lost: new Set<Delivery>(), failed: new Map<Delivery, unknown>() };
    const stored: Settlement[] = [];
    const replaced = new Map<QueueInbox, { deliveries: SocketDelivery[]; jobs: NewJob[] }>();
    for (const { delivery, transition } of batch) {
      // The store is not where this backend's jobs are looked up, so it keeps no record of those that have finished.
      if (!(delivery instanceof SocketDelivery)) stored.push({ delivery, transition, keep: 0 });
      else if (transition.to === 'running') continue;
      else if (!delivery.inbox.remove(delivery)) result.lost.add(delivery);
      else if (transition.to === 'ready') delivery.inbox.handBack(delivery);
      else if ('job' in transition) {
        const group = replaced.get(delivery.inbox) ?? { deliveries: [], jobs: [] };
        replaced.set(delivery.inbox, group);
        group.deliveries.push(delivery);
        group.jobs.push(transition.job);
      }
    }
    const writes = [...replaced].map(([inbox, { deliveries, jobs }]) =>
      inbox.replace(deliveries, jobs).catch((error: unknown) => {
        for (const delivery of deliveries) result.failed.set(delivery, error);
      }),
    );
    const writing = Promise.all([...writes, stored.length > 0 && this.#settleStored(stored, result)]);
    this.#writing.add(writing);
    for (const inbox of this.#inboxes.values()) this.#update(inbox);
    await writing;
    return result;
  }

  close(): Promise<void> {
    this.#closing ??= (async () => {
      await this.receiver.close();
      await this.#writing.ended();
      await Promise.all([...this.#inboxes.values()].map((inbox) => inbox.close()));
      await this.#fromStore?.close();
    })();
    return this.#closing;
  }

  backendClosing(): Promise<void> {
    const unsettled = [...this.#inboxes.values()].flatMap(({ fromSocket, fromStore }) => [...fromSocket, ...fromStore]);
    if (!this.#closing) notifyClosed(this.#consumer, unsettled);
    return this.close();
  }

  #update(inbox: QueueInbox): void {
    this.#fromStore?.setPrefetch(inbox.name, this.#closing ? 0 : inbox.storePrefetch);
    if (inbox.hasRoom) this.receiver.wake();
  }

  async #settleStored(
    batch: readonly Settlement[],
    result: { lost: Set<Delivery>; failed: Map<Delivery, unknown> },
  ): Promise<void> {
    for (const { fromStore } of this.#inboxes.values())
      if (fromStore.size > 0)
        for (const { delivery, transition } of batch) if (transition.to !== 'running') fromStore.delete(delivery);
    const { lost, failed } = await (this.#fromStore as Subscription).settle(batch);
    for (const delivery of lost) result.lost.add(delivery);
    for (const [delivery, error] of failed) result.failed.set(delivery, error);
  }

  #deliverStored(queue: string, deliveries: readonly Delivery[]): void {
    const inbox = this.#inboxes.get(queue) as QueueInbox;
    const own: Delivery[] = [];
    for (const delivery of deliveries) {
      const name = delivery.job.headers[UNROUTED];
      const [target] = name === undefined ? [] : this.receiver.match(name);
      if (target) this.#writing.add(this.#move(delivery, inbox, target));
      else own.push(Object.assign(delivery, { decodeError: decodeErrorOf(delivery.job.headers) }));
    }
    for (const delivery of own) inbox.fromStore.add(delivery);
    this.#consumer.onJobs(queue, own);
  }

  /** An older worker had no handler for this message and kept it in another queue. This worker has one. */
  async #move(delivery: Delivery, from: QueueInbox, { consumed: { queue } }: QueueInbox): Promise<void> {
    const message = toWire(delivery.job, from.name, from.consumed.queue.format);
    const job = fromWire({ ...message, headers: without(message.headers, [UNROUTED]) }, queue.format);
    let transition: Transition = { to: 'forwarded' };
    try {
      await this.#store.enqueue(queue, [job]);
    } catch (error) {
      this.#consumer.onError(error as Error, from.name);
      transition = { to: 'held', job: { ...delivery.job, dueAt: Date.now() + RETRY_AFTER_MS } };
    }
    while ((await this.#fromStore?.settle([{ delivery, transition }]))?.failed.size && !this.#closing)
      await sleep(RETRY_AFTER_MS);
  }
}
