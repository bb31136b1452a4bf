import { performance } from 'node:perf_hooks';
import type { Channel, ConsumeMessage } from 'amqplib';
import type { Consumer, Delivery, Outgoing, Packet } from '../../contract/index.ts';
import { noop, oncePerTick, PendingTasks } from '../../util/async.ts';
import { LinkedNode, LinkedSet } from '../../util/linked-set.ts';
import { sleep } from '../../util/timers.ts';
import { type Connection, closeConsuming } from './connection.ts';
import { CrashCounter } from './crash-counter.ts';
import { earlyBy } from './early.ts';
import { toPacket } from './properties.ts';
import type { Router } from './router.ts';

const MAX_PREFETCH = 65_535;

/** A consumer is replaced for a smaller prefetch at most this often, unless jobs are being handed back. */
const SHRINK_EVERY_MS = 1000;

/**
 * After a broker restart, every stored message is marked as redelivered. Only the start of such a run is treated
 * as suspect. A killer further on is near the start after its next crash.
 */
const EXTRA_SUSPECTS = 50;

/** A job that is early by no more than this waits in memory. Clocks that differ a little are enough to cause that. */
const LONGEST_WAIT_IN_MEMORY_MS = 1000;

/** After this many looks in a row at which the consumer should have got something and did not, it counts as gone. */
const MAX_SILENT_LOOKS = 2;

const EMPTY_ACK_WAIT_MS = 100;
const LONGEST_ACK_WAIT_MS = 700;

class AmqpDelivery extends LinkedNode implements Delivery {
  readonly packet: Packet;
  readonly suspect: CrashCounter | undefined;
  readonly message: ConsumeMessage;
  readonly #inlet: ConsumerChannel;

  constructor(inlet: ConsumerChannel, message: ConsumeMessage, packet: Packet, suspect: CrashCounter | undefined) {
    super();
    this.#inlet = inlet;
    this.message = message;
    this.packet = packet;
    this.suspect = suspect;
  }

  finish(): void {
    this.#inlet.settle(this, 'ack');
  }

  replace(successor: Outgoing): Promise<void> {
    return this.#inlet.replace(this, successor);
  }

  handBack(): void {
    this.#inlet.settle(this, 'requeue');
  }
}

/**
 * One consumer's channel, from its opening to its loss. Delivery tags mean nothing on another channel, so once this
 * one has closed, settling its deliveries does nothing: the broker has requeued them.
 */
export class ConsumerChannel {
  /** Brings the broker up to date at the end of this tick: acks, the prefetch, and what is handed back. */
  readonly refresh: () => void = oncePerTick(() => this.#flush());
  readonly #connection: Connection;
  readonly #channel: Channel;
  readonly #consumer: Consumer;
  readonly #router: Router;
  readonly #fixed: boolean;
  /** In order of arrival, which is the order of their tags. */
  readonly #unsettled = new LinkedSet<AmqpDelivery>();
  readonly #clearing = new PendingTasks();
  #arrived: AmqpDelivery[] = [];
  #toAck: ConsumeMessage[] = [];
  readonly #toRequeue: ConsumeMessage[] = [];
  #open = true;
  #closing: Promise<void> | undefined;
  #tag: string | undefined;
  #prefetch = 0;
  /** The window with nothing read ahead. */
  #base = Infinity;
  #changing: Promise<void> | undefined;
  #changedAt = 0;
  #redeliveredInARow = 0;
  #silentLooks = 0;

  constructor(connection: Connection, channel: Channel, consumer: Consumer, router: Router, fixed: boolean) {
    this.#fixed = fixed;
    this.#connection = connection;
    this.#channel = channel;
    this.#consumer = consumer;
    this.#router = router;
    channel.on('close', () => {
      this.#open = false;
    });
  }

  settle(delivery: AmqpDelivery, how: 'ack' | 'requeue'): void {
    if (!this.#open || !this.#unsettled.delete(delivery)) return;
    (how === 'ack' ? this.#toAck : this.#toRequeue).push(delivery.message);
    this.refresh();
    if (delivery.suspect) this.#clearing.add(delivery.suspect.clear());
  }

  async replace(delivery: AmqpDelivery, successor: Outgoing): Promise<void> {
    if (!this.#open) return;
    await this.#router.publish(this.#consumer.queue, [successor], undefined, delivery.message.properties);
    this.settle(delivery, 'ack');
  }

  /** Everything that is not acked goes back to the queue. */
  close(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  /** The broker does not always say that a consumer has gone, as when its queue is deleted while it subscribes. */
  async checkConsumer(): Promise<void> {
    const tag = this.#tag;
    const found = await this.#connection.check(this.#consumer.queue.name);
    if (!tag || tag !== this.#tag || this.#changing || this.#closing) return;
    const silent = !found?.consumerCount || (found.messageCount > 0 && this.#hasRoom);
    this.#silentLooks = silent ? this.#silentLooks + 1 : 0;
    if (this.#silentLooks < MAX_SILENT_LOOKS) return;
    this.#silentLooks = 0;
    this.#consumer.report(new Error('RabbitMQ has stopped delivering to this worker, so it subscribes again'));
    // If the queue is gone, this closes the channel, and the feed declares it again.
    this.#changeSubscription(this.#prefetch);
  }

  /** Whether the channel was closed from this side. */
  get closedOnPurpose(): boolean {
    return this.#closing !== undefined;
  }

  async #close(): Promise<void> {
    await this.#changing;
    // This process has outlived them, so their runs were no crashes.
    for (const { suspect } of this.#unsettled.list()) if (suspect) this.#clearing.add(suspect.clear());
    await this.#clearing.ended();
    if (!this.#open) return;
    this.#ack();
    if (this.#requeuesByClosing && this.#tag) await this.#untilAcksCount().catch(noop);
    this.#open = false;
    const { name } = this.#consumer.queue;
    await closeConsuming(this.#channel, this.#tag && !this.#requeuesByClosing ? [this.#tag] : [], name);
    if (!this.#requeuesByClosing || !this.#consumer.exclusive) return;
    // The next consumer must not be given later jobs before these are back.
    await this.#connection.untilLength(name, this.#unsettled.size + this.#toRequeue.length).catch(noop);
  }

  /**
   * A busy quorum queue's acks are held back, and forgotten at a close. Each one that counts brings another message,
   * so all have counted when the consumer is full again. With an empty queue there is no such sign, only time.
   */
  async #untilAcksCount(): Promise<void> {
    for (let waited = 0; waited < LONGEST_ACK_WAIT_MS && this.#open && this.#hasRoom; waited += 10) {
      await sleep(10);
      if (waited >= EMPTY_ACK_WAIT_MS && !(await this.#connection.check(this.#consumer.queue.name))?.messageCount)
        return;
    }
  }

  get #hasRoom(): boolean {
    return this.#unsettled.size + this.#toRequeue.length < this.#prefetch;
  }

  #flush(): void {
    if (!this.#open || this.#closing) return;
    this.#ack();
    if (this.#changing) return;
    if (this.#requeuesByClosing && this.#tag && (this.#consumer.window === 0 || this.#returning)) {
      if (this.#unsettled.size === 0) void this.close();
      return;
    }
    const prefetch = this.#wantedPrefetch();
    if (prefetch !== this.#prefetch) this.#changeSubscription(prefetch);
    else if (this.#toRequeue.length > 0) {
      // Only now, or the broker would send them straight back to the consumer that is being replaced.
      for (const message of this.#toRequeue.splice(0)) this.#channel.nack(message, false, true);
      this.refresh();
    }
  }

  /**
   * A quorum queue reorders what is nacked, and puts what was on its way to a cancelled consumer first.
   * Only a close of the channel returns everything in its order, which keys depend on.
   */
  get #requeuesByClosing(): boolean {
    return this.#fixed && this.#consumer.ordered;
  }

  /** Jobs with keys are on their way back. What arrives until they are there must follow them, and not run first. */
  get #returning(): boolean {
    return this.#consumer.ordered && this.#toRequeue.length > 0;
  }

  #changeSubscription(prefetch: number): void {
    // A failure here closes the channel, and the feed starts again.
    this.#changing = this.#resubscribe(prefetch)
      .catch(noop)
      .then(() => {
        this.#changing = undefined;
        this.refresh();
      });
  }

  /** One cumulative ack covers all before the oldest that is still running. The rest do not wait for that one. */
  #ack(): void {
    if (this.#toAck.length === 0) return;
    let oldest = this.#unsettled.first?.message.fields.deliveryTag ?? Infinity;
    for (const { fields } of this.#toRequeue) oldest = Math.min(oldest, fields.deliveryTag);
    let upTo: ConsumeMessage | undefined;
    for (const message of this.#toAck) {
      const tag = message.fields.deliveryTag;
      if (tag > oldest) this.#channel.ack(message);
      else if (!upTo || tag > upTo.fields.deliveryTag) upTo = message;
    }
    if (upTo) this.#channel.ack(upTo, true);
    this.#toAck = [];
  }

  /** The window, in steps that double, because a new prefetch takes a new consumer. */
  #wantedPrefetch(): number {
    const { window } = this.#consumer;
    if (window === 0 || this.#returning) return 0;
    this.#base = Math.min(this.#base, window);
    if (this.#fixed) return Math.min(this.#consumer.fixedWindow, MAX_PREFETCH);
    const wanted = Math.min(this.#base + Math.floor(2 ** Math.ceil(Math.log2(window - this.#base))), MAX_PREFETCH);
    const mayShrink = this.#toRequeue.length > 0 || performance.now() - this.#changedAt > SHRINK_EVERY_MS;
    return mayShrink ? wanted : Math.max(wanted, this.#prefetch);
  }

  async #resubscribe(prefetch: number): Promise<void> {
    this.#prefetch = prefetch;
    this.#changedAt = performance.now();
    if (this.#tag) await this.#channel.cancel(this.#tag);
    this.#tag = undefined;
    if (prefetch === 0) return;
    await this.#channel.prefetch(prefetch);
    this.#tag = (await this.#channel.consume(this.#consumer.queue.name, this.#receive)).consumerTag;
  }

  readonly #receive = (message: ConsumeMessage | null): void => {
    if (!message) {
      // The queue was deleted, or its node went down. The channel stays open, so nothing else would notice.
      this.#consumer.report(new Error('RabbitMQ cancelled the consumer, so the queue is declared again'));
      this.#tag = undefined;
      void this.close();
      return;
    }
    const { name, format } = this.#consumer.queue;
    this.#silentLooks = 0;
    this.#redeliveredInARow = message.fields.redelivered ? this.#redeliveredInARow + 1 : 0;
    const suspect = message.fields.redelivered && this.#redeliveredInARow <= this.#base + EXTRA_SUSPECTS;
    const tally = suspect ? new CrashCounter(this.#connection, this.#router, name, message) : undefined;
    const delivery = new AmqpDelivery(this, message, toPacket(message, name, format === 'job'), tally);
    this.#unsettled.add(delivery);
    const early = earlyBy(message, delivery.packet.dueAt);
    if (early > 0) void this.#holdAgain(delivery, early);
    else this.#arrive(delivery);
  };

  async #holdAgain(delivery: AmqpDelivery, early: number): Promise<void> {
    if (early <= LONGEST_WAIT_IN_MEMORY_MS) {
      await sleep(early + 1);
      this.#arrive(delivery);
      return;
    }
    const causes = "Either a policy of the broker matches the hold queues, or the machines' clocks differ";
    this.#consumer.report(new Error(`A job came out of its hold early, and is held again. ${causes}`));
    await this.replace(delivery, { ...delivery.packet, dueAt: Date.now() + early }).catch(async (error: Error) => {
      this.#consumer.report(error);
      await sleep(LONGEST_WAIT_IN_MEMORY_MS, undefined, { ref: false });
      delivery.handBack();
    });
  }

  /** What one read of the socket brings is delivered together, and outside amqplib's frame loop. */
  #arrive(delivery: AmqpDelivery): void {
    if (this.#arrived.push(delivery) === 1) void Promise.resolve().then(this.#deliver);
  }

  readonly #deliver = (): void => {
    const deliveries = this.#arrived;
    this.#arrived = [];
    if (!this.#open || this.#closing) return;
    if (this.#returning) for (const delivery of deliveries) delivery.handBack();
    else this.#consumer.deliver(deliveries);
  };
}
