import { performance } from 'node:perf_hooks';
import type { Channel, ConsumeMessage } from 'amqplib';
import type { Consumer, Delivery, Outgoing, Packet } from '../../contract/index.ts';
import { Errands, ignore, oncePerTick } from '../../support/async.ts';
import { Listed, Roster } from '../../support/roster.ts';
import { type Connection, closeConsuming } from './connection.ts';
import type { Outlet } from './outlet.ts';
import { toPacket } from './properties.ts';
import { Tally } from './tally.ts';

const MAX_PREFETCH = 65_535;

/** A consumer is replaced for a smaller prefetch at most this often, unless jobs are being handed back. */
const SHRINK_EVERY = 1000;

/**
 * After a broker restart, every stored message is marked as redelivered. Only the start of such a run is treated
 * as suspect. A killer further on is near the start after its next crash.
 */
const EXTRA_SUSPECTS = 50;

class AmqpDelivery extends Listed implements Delivery {
  readonly packet: Packet;
  readonly suspect: Tally | undefined;
  readonly message: ConsumeMessage;
  readonly #inlet: Inlet;

  constructor(inlet: Inlet, message: ConsumeMessage, packet: Packet, suspect: Tally | undefined) {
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
export class Inlet {
  /** Brings the broker up to date at the end of this tick: acks, the prefetch, and what is handed back. */
  readonly refresh: () => void = oncePerTick(() => this.#flush());
  readonly #connection: Connection;
  readonly #channel: Channel;
  readonly #consumer: Consumer;
  readonly #outlet: Outlet;
  readonly #fixed: boolean;
  /** In order of arrival, which is the order of their tags. */
  readonly #unsettled = new Roster<AmqpDelivery>();
  readonly #clearing = new Errands();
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

  constructor(connection: Connection, channel: Channel, consumer: Consumer, outlet: Outlet, fixed: boolean) {
    this.#fixed = fixed;
    this.#connection = connection;
    this.#channel = channel;
    this.#consumer = consumer;
    this.#outlet = outlet;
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
    await this.#outlet.publish(this.#consumer.queue, [successor], undefined, delivery.message.properties);
    this.settle(delivery, 'ack');
  }

  /** Everything that is not acked goes back to the queue. */
  close(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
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
    this.#open = false;
    await closeConsuming(this.#channel, this.#tag ? [this.#tag] : [], this.#consumer.queue.name);
  }

  #flush(): void {
    if (!this.#open || this.#closing) return;
    this.#ack();
    if (this.#changing) return;
    const prefetch = this.#wantedPrefetch();
    if (prefetch !== this.#prefetch) {
      // A failure here closes the channel, and the feed starts again.
      this.#changing = this.#resubscribe(prefetch)
        .catch(ignore)
        .then(() => {
          this.#changing = undefined;
          this.refresh();
        });
      return;
    }
    // Only now, or the broker would send them straight back to the consumer that is being replaced.
    if (!this.#requeuesByClosing)
      for (const message of this.#toRequeue.splice(0)) this.#channel.nack(message, false, true);
    else if (this.#unsettled.size === 0) void this.close();
  }

  /** A 3.x quorum queue reorders what is nacked, but not what a close returns. Keys depend on the order. */
  get #requeuesByClosing(): boolean {
    return this.#fixed && this.#consumer.exclusive && this.#toRequeue.length > 0;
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
    if (window === 0 || this.#requeuesByClosing) return 0;
    this.#base = Math.min(this.#base, window);
    if (this.#fixed) return Math.min(this.#consumer.fixedWindow, MAX_PREFETCH);
    const wanted = Math.min(this.#base + Math.floor(2 ** Math.ceil(Math.log2(window - this.#base))), MAX_PREFETCH);
    const mayShrink = this.#toRequeue.length > 0 || performance.now() - this.#changedAt > SHRINK_EVERY;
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
    this.#redeliveredInARow = message.fields.redelivered ? this.#redeliveredInARow + 1 : 0;
    const suspect = message.fields.redelivered && this.#redeliveredInARow <= this.#base + EXTRA_SUSPECTS;
    const tally = suspect ? new Tally(this.#connection, this.#outlet, name, message) : undefined;
    const delivery = new AmqpDelivery(this, message, toPacket(message, name, format === 'job'), tally);
    this.#unsettled.add(delivery);
    // What one read of the socket brings is delivered together, and outside amqplib's frame loop.
    if (this.#arrived.push(delivery) === 1) void Promise.resolve().then(this.#deliver);
  };

  readonly #deliver = (): void => {
    const deliveries = this.#arrived;
    this.#arrived = [];
    if (this.#open && !this.#closing) this.#consumer.deliver(deliveries);
  };
}
