import type { ClaimTimeout, Consumer, Delivery, Settlement, SettleResult, Subscription } from '../backend.ts';
import { notifyClosed } from '../errors.ts';
import type { AmqpDelivery } from './delivery.ts';
import { QueueSubscription, type Shared } from './queue-subscription.ts';

/** One worker's consumers, one for each of its queues. */
export class RabbitmqSubscription implements Subscription {
  readonly claimTimeout: ClaimTimeout;
  readonly #consumer: Consumer;
  readonly #queues = new Map<string, QueueSubscription>();
  readonly #onClosed: () => void;
  #closing: Promise<void> | undefined;

  constructor(shared: Shared, consumer: Consumer, onClosed: () => void) {
    this.claimTimeout = shared.timeout;
    this.#consumer = consumer;
    this.#onClosed = onClosed;
    for (const consumed of consumer.queues)
      this.#queues.set(consumed.queue.name, new QueueSubscription(shared, consumer, consumed));
  }

  async start(): Promise<void> {
    for (const queue of this.#queues.values()) await queue.start();
  }

  setPrefetch(queue: string, count: number): void {
    this.#queues.get(queue)?.setPrefetch(count);
  }

  /** AMQP confirms no ack, so one that has been sent on an open channel counts as stored. */
  async settle(batch: readonly Settlement[]): Promise<SettleResult> {
    const result = { lost: new Set<Delivery>(), failed: new Map<Delivery, unknown>() };
    const waiting: Promise<unknown>[] = [];
    for (const { delivery, transition } of batch) {
      const { channel } = delivery as AmqpDelivery;
      const settled = channel.settle(delivery as AmqpDelivery, transition);
      if (settled === false) result.lost.add(delivery);
      if (typeof settled === 'boolean') continue;
      waiting.push(
        settled.then(
          (isStored) => isStored || result.lost.add(delivery),
          (error) => result.failed.set(delivery, error),
        ),
      );
    }
    await Promise.all(waiting);
    return result;
  }

  close(): Promise<void> {
    this.#closing ??= Promise.all([...this.#queues.values()].map((queue) => queue.close())).then(this.#onClosed);
    return this.#closing;
  }

  backendClosing(): void {
    if (!this.#closing)
      notifyClosed(
        this.#consumer,
        [...this.#queues.values()].flatMap((queue) => queue.unsettled),
      );
  }
}
