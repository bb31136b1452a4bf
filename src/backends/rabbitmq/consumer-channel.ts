import { performance } from 'node:perf_hooks';
import type { Channel, ConsumeMessage } from 'amqplib';
import type { NewJob } from '../../definitions/job-record.ts';
import type { Limits } from '../../definitions/limits.ts';
import type { QueueSpec } from '../../definitions/queue.ts';
import { toWire } from '../../formats/wire.ts';
import { type MaybePromise, noop, oncePerTick, PendingTasks } from '../../util/async.ts';
import { Fifo } from '../../util/fifo.ts';
import { sleep } from '../../util/timers.ts';
import { TransientSet } from '../../util/transient-set.ts';
import type { ConsumedQueue, Consumer, Delivery, Transition } from '../backend.ts';
import { claimLostError } from '../errors.ts';
import { InFlight } from '../in-flight.ts';
import { type Connection, closeConsuming } from './connection.ts';
import { CrashCounter } from './crash-counter.ts';
import { AmqpDelivery } from './delivery.ts';
import { earlyBy } from './early.ts';
import type { Router } from './router.ts';

const MAX_PREFETCH = 65_535;

/** A consumer is replaced for a smaller prefetch at most this often, unless jobs are being handed back. */
const SHRINK_EVERY_MS = 1000;

/**
 * After a restart of the broker, every stored message is marked as redelivered. Counting crashes is slow, so of such
 * a series only as many as the worker has slots, and this many more, are suspects. If a later job then kills the
 * worker, those before it are done by now, and it is among the first the next time.
 */
const EXTRA_SUSPECTS = 50;

/** A job that is early by no more than this waits in memory. Clocks that differ a little are enough to cause that. */
const LONGEST_WAIT_IN_MEMORY_MS = 1000;

/** After this many checks in a row at which the consumer should have got something and did not, it counts as gone. */
const MAX_SILENT_CHECKS = 2;

const EMPTY_ACK_WAIT_MS = 100;
const LONGEST_ACK_WAIT_MS = 700;

interface Broker {
  readonly connection: Connection;
  readonly channel: Channel;
  readonly router: Router;
  readonly isQuorum: boolean;
}

/**
 * One consumer's channel, from its opening to its loss. Delivery tags mean nothing on another channel, so once this
 * one has closed, its deliveries are lost to the worker, and the broker has requeued them.
 *
 *   stopped ◀──▶ changing ◀──▶ consuming          Each of these can go on to closing, and then to closed.
 *
 * It is consuming while it has a consumer's `#tag`. A new prefetch takes a new consumer, and it is `#changing` while
 * that is set up. It is stopped, with no tag, while the worker is paused or jobs with keys are being returned.
 */
export class ConsumerChannel {
  readonly queue: QueueSpec;
  readonly limits: Limits;
  readonly #broker: Broker;
  readonly #consumer: Consumer;
  readonly #consumed: ConsumedQueue;
  /** Brings the broker up to date at the end of this tick: acks, the prefetch, and what is handed back. */
  readonly #flushSoon = oncePerTick(() => this.#flush());
  /** In order of arrival, which is the order of their tags. */
  readonly #unsettled = new TransientSet<AmqpDelivery>();
  /** Those of them that the worker has not been given yet. */
  readonly #arrived = new Fifo<AmqpDelivery>();
  /** Those that it has been given, and the prefetch that it has asked for. */
  readonly #inFlight: InFlight;
  readonly #clearing = new PendingTasks();
  #toAck: ConsumeMessage[] = [];
  readonly #toRequeue: ConsumeMessage[] = [];
  #open = true;
  #closing: Promise<void> | undefined;
  #tag: string | undefined;
  #brokerPrefetch = 0;
  /** The smallest prefetch that the worker has asked for. */
  #basePrefetch = Infinity;
  #changing: Promise<void> | undefined;
  #changedAt = 0;
  #redeliveredInARow = 0;
  #silentChecks = 0;
  #willDeliver = false;

  constructor(broker: Broker, consumer: Consumer, consumed: ConsumedQueue) {
    this.queue = consumed.queue;
    this.limits = consumer.limits;
    this.#broker = broker;
    this.#consumer = consumer;
    this.#consumed = consumed;
    this.#inFlight = new InFlight(consumer.maxBytes);
    broker.channel.on('close', () => {
      this.#open = false;
      consumer.onLost(this.unsettled, claimLostError('its channel to RabbitMQ was closed'));
    });
  }

  get unsettled(): Delivery[] {
    return [...this.#unsettled];
  }

  /** Whether the channel was closed from this side. */
  get closedOnPurpose(): boolean {
    return this.#closing !== undefined;
  }

  setPrefetch(count: number): void {
    if (count === this.#inFlight.prefetch) return;
    this.#inFlight.prefetch = count;
    if (count > 0) this.#basePrefetch = Math.min(this.#basePrefetch, count);
    this.#flushSoon();
  }

  /** Gives false if the delivery is no longer the worker's. */
  settle(delivery: AmqpDelivery, transition: Transition): MaybePromise<boolean> {
    if (!this.#open || !this.#unsettled.has(delivery)) return false;
    if (transition.to === 'running') return this.#confirmClaim(delivery, transition.crashes);
    if ('job' in transition) return this.#replace(delivery, transition.job);
    return this.#end(delivery, transition.to === 'ready' ? this.#toRequeue : this.#toAck);
  }

  /** Everything that is not acked goes back to the queue. */
  close(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  /** The broker does not always say that a consumer has gone, as when its queue is deleted while it subscribes. */
  async checkConsumer(): Promise<void> {
    const tag = this.#tag;
    const found = await this.#broker.connection.check(this.queue.name);
    // A smaller prefetch may have been put off.
    this.#flushSoon();
    if (!tag || tag !== this.#tag || this.#changing || this.#closing) return;
    const silent = !found?.consumerCount || (found.messageCount > 0 && this.#hasRoom);
    this.#silentChecks = silent ? this.#silentChecks + 1 : 0;
    if (this.#silentChecks < MAX_SILENT_CHECKS) return;
    this.#silentChecks = 0;
    this.#report(new Error('RabbitMQ has stopped delivering to this worker, so it subscribes again'));
    // If the queue is gone, this closes the channel, and the queue is then declared again.
    this.#changeSubscription(this.#brokerPrefetch);
  }

  #end(delivery: AmqpDelivery, list: ConsumeMessage[]): boolean {
    if (!this.#open || !this.#unsettled.delete(delivery)) return false;
    list.push(delivery.message);
    if (delivery.state === 'delivered') this.#inFlight.remove(delivery.message.content.length);
    if (delivery.counter) this.#clearing.add(delivery.counter.clear());
    this.#flushSoon();
    return true;
  }

  /** The copy is confirmed before its original is acked. If the channel closes in between, both are in the broker. */
  async #replace(delivery: AmqpDelivery, job: NewJob): Promise<boolean> {
    const { queue } = this;
    await this.#broker.router.publish(
      queue,
      [toWire(job, queue.name, queue.format)],
      undefined,
      delivery.message.properties,
    );
    this.#end(delivery, this.#toAck);
    return true;
  }

  /** A round trip on the channel shows whether it is still open. */
  async #confirmClaim(delivery: AmqpDelivery, crashes: number): Promise<boolean> {
    await (delivery.counter?.write(crashes) ?? this.#broker.channel.checkQueue(this.queue.name).catch(noop));
    return this.#open;
  }

  async #close(): Promise<void> {
    const { connection, channel } = this.#broker;
    await this.#changing;
    // This process has outlived them, so their runs were no crashes.
    for (const { counter } of this.#unsettled) if (counter) this.#clearing.add(counter.clear());
    await this.#clearing.ended();
    if (!this.#open) return;
    this.#ack();
    if (this.#requeuesByClosing && this.#tag) await this.#waitForAcksToApply().catch(noop);
    this.#open = false;
    await closeConsuming(channel, this.#tag && !this.#requeuesByClosing ? [this.#tag] : [], this.queue.name);
    if (!this.#requeuesByClosing || !this.#consumed.exclusive) return;
    // The next consumer must not be given later jobs before these are back.
    await connection.untilLength(this.queue.name, this.#unsettled.size + this.#toRequeue.length).catch(noop);
  }

  /**
   * A busy quorum queue's acks are held back, and forgotten at a close. Each one that counts brings another message,
   * so all have counted when the consumer is full again. With an empty queue there is no such sign, only time.
   */
  async #waitForAcksToApply(): Promise<void> {
    for (let waited = 0; waited < LONGEST_ACK_WAIT_MS && this.#open && this.#hasRoom; waited += 10) {
      await sleep(10);
      if (waited >= EMPTY_ACK_WAIT_MS && !(await this.#broker.connection.check(this.queue.name))?.messageCount) return;
    }
  }

  get #hasRoom(): boolean {
    return this.#unsettled.size + this.#toRequeue.length < this.#brokerPrefetch;
  }

  /**
   * A quorum queue reorders what is nacked, and puts what was on its way to a cancelled consumer first.
   * Only a close of the channel returns everything in its order, which keys depend on.
   */
  get #requeuesByClosing(): boolean {
    return this.#broker.isQuorum && this.#consumed.ordered;
  }

  /** The worker is paused, or jobs with keys are on their way back. Whatever arrives meanwhile must follow them. */
  get #isReturning(): boolean {
    return this.#inFlight.prefetch === 0 || (this.#consumed.ordered && this.#toRequeue.length > 0);
  }

  #flush(): void {
    this.#deliver();
    if (!this.#open || this.#closing) return;
    this.#ack();
    if (this.#changing) return;
    if (this.#requeuesByClosing && this.#tag && this.#isReturning) {
      if (this.#unsettled.size === 0) void this.close();
      return;
    }
    const prefetch = this.#wantedPrefetch();
    if (prefetch !== this.#brokerPrefetch) this.#changeSubscription(prefetch);
    else if (this.#toRequeue.length > 0) {
      // Any sooner, and the broker would send them straight back to the consumer that is being replaced.
      for (const message of this.#toRequeue.splice(0)) this.#broker.channel.nack(message, false, true);
      this.#flushSoon();
    }
  }

  /** One cumulative ack covers all that came before the oldest unsettled message. The rest do not wait for that one. */
  #ack(): void {
    if (this.#toAck.length === 0) return;
    const [first] = this.#unsettled;
    let oldest = first?.message.fields.deliveryTag ?? Infinity;
    for (const { fields } of this.#toRequeue) oldest = Math.min(oldest, fields.deliveryTag);
    let upTo: ConsumeMessage | undefined;
    for (const message of this.#toAck) {
      const tag = message.fields.deliveryTag;
      if (tag > oldest) this.#broker.channel.ack(message);
      else if (!upTo || tag > upTo.fields.deliveryTag) upTo = message;
    }
    if (upTo) this.#broker.channel.ack(upTo, true);
    this.#toAck = [];
  }

  /** The worker's prefetch, in steps that double, because each change takes a new consumer. */
  #wantedPrefetch(): number {
    const { prefetch } = this.#inFlight;
    if (this.#isReturning) return 0;
    if (this.#broker.isQuorum) return Math.min(prefetch, MAX_PREFETCH);
    const wanted = Math.min(
      this.#basePrefetch + Math.floor(2 ** Math.ceil(Math.log2(prefetch - this.#basePrefetch))),
      MAX_PREFETCH,
    );
    const mayShrink = this.#toRequeue.length > 0 || performance.now() - this.#changedAt > SHRINK_EVERY_MS;
    return mayShrink ? wanted : Math.max(wanted, this.#brokerPrefetch);
  }

  #changeSubscription(prefetch: number): void {
    // A failure here closes the channel, and the subscription opens another.
    this.#changing = this.#resubscribe(prefetch)
      .catch(noop)
      .then(() => {
        this.#changing = undefined;
        this.#flushSoon();
      });
  }

  async #resubscribe(prefetch: number): Promise<void> {
    const { channel } = this.#broker;
    this.#brokerPrefetch = prefetch;
    this.#changedAt = performance.now();
    if (this.#tag) await channel.cancel(this.#tag);
    this.#tag = undefined;
    if (prefetch === 0) return;
    await channel.prefetch(prefetch);
    this.#tag = (await channel.consume(this.queue.name, this.#receive)).consumerTag;
  }

  readonly #receive = (message: ConsumeMessage | null): void => {
    if (!message) {
      // The queue was deleted, or its node went down. The channel stays open, so nothing else would notice.
      this.#report(new Error('RabbitMQ cancelled the consumer, so the queue is declared again'));
      this.#tag = undefined;
      void this.close();
      return;
    }
    const { connection, router } = this.#broker;
    this.#silentChecks = 0;
    this.#redeliveredInARow = message.fields.redelivered ? this.#redeliveredInARow + 1 : 0;
    const isSuspect =
      message.fields.redelivered && this.#redeliveredInARow <= this.#consumed.concurrency + EXTRA_SUSPECTS;
    const counter = isSuspect ? new CrashCounter(connection, router, this.queue.name, message) : undefined;
    const delivery = new AmqpDelivery(this, message, counter);
    this.#unsettled.add(delivery);
    if (counter) void this.#countCrashes(delivery, counter);
    const early = earlyBy(message);
    if (early > 0) void this.#holdAgain(delivery, early);
    else this.#arrive(delivery);
  };

  async #countCrashes(delivery: AmqpDelivery, counter: CrashCounter): Promise<void> {
    delivery.crashes = await counter.read().catch((error: Error) => {
      if (this.#open) this.#report(error);
      return 1;
    });
    delivery.state = 'arrived';
    this.#deliverSoon();
  }

  async #holdAgain(delivery: AmqpDelivery, early: number): Promise<void> {
    if (early <= LONGEST_WAIT_IN_MEMORY_MS) {
      await sleep(early + 1);
      this.#arrive(delivery);
      return;
    }
    const causes = "Either a policy of the broker matches the hold queues, or the machines' clocks differ";
    this.#report(new Error(`A job came out of its hold early, and is held again. ${causes}`));
    await this.#replace(delivery, { ...delivery.job, dueAt: Date.now() + early }).catch(async (error: Error) => {
      this.#report(error);
      await sleep(LONGEST_WAIT_IN_MEMORY_MS, undefined, { ref: false });
      this.#end(delivery, this.#toRequeue);
    });
  }

  #arrive(delivery: AmqpDelivery): void {
    this.#arrived.push(delivery);
    this.#deliverSoon();
  }

  /** What one read of the socket brings is delivered together, and outside amqplib's frame loop. */
  #deliverSoon(): void {
    if (this.#willDeliver) return;
    this.#willDeliver = true;
    void Promise.resolve().then(() => this.#deliver());
  }

  #deliver(): void {
    this.#willDeliver = false;
    if (!this.#open || this.#closing) return;
    if (this.#isReturning) for (const delivery of this.#arrived.drain()) this.#end(delivery, this.#toRequeue);
    const deliveries: AmqpDelivery[] = [];
    while (this.#arrived.peek()?.state === 'arrived' && this.#inFlight.bytesLeft > 0) {
      const delivery = this.#arrived.shift() as AmqpDelivery;
      delivery.state = 'delivered';
      this.#inFlight.add(delivery.message.content.length);
      deliveries.push(delivery);
    }
    if (deliveries.length > 0) this.#consumer.onJobs(this.queue.name, deliveries);
  }

  #report(error: Error): void {
    this.#consumer.onError(error, this.queue.name);
  }
}
