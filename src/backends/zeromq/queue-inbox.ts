import type { JobRecord, NewJob } from '../../definitions/job-record.ts';
import { PendingTasks } from '../../util/async.ts';
import { codeOf } from '../../util/errors.ts';
import { sleep } from '../../util/timers.ts';
import { TransientSet } from '../../util/transient-set.ts';
import type { Backend, ConsumedQueue, Consumer, Delivery } from '../backend.ts';
import { InFlight } from '../in-flight.ts';

const SAVE_AGAIN_AFTER_MS = 500;

/** The store may fill a quarter more than the prefetch. Otherwise the socket would take every free place before it. */
const STORE_SHARE = 1.25;

/** A message from the socket. It exists only in memory, so anything but finishing it is a write to the store. */
export class SocketDelivery implements Delivery {
  readonly crashes = 0;
  readonly inbox: QueueInbox;
  readonly job: JobRecord;
  readonly decodeError: Delivery['decodeError'];
  readonly reply: Delivery['reply'];

  constructor(inbox: QueueInbox, job: JobRecord, decodeError: Delivery['decodeError'], reply: Delivery['reply']) {
    this.inbox = inbox;
    this.job = job;
    this.decodeError = decodeError;
    this.reply = reply;
  }
}

/** One queue of a worker. It is fed by the socket and by its queue in the store, which share its prefetch. */
export class QueueInbox {
  readonly consumed: ConsumedQueue;
  readonly fromSocket = new TransientSet<SocketDelivery>();
  readonly fromStore = new TransientSet<Delivery>();
  /** Jobs on their way into the store, which nothing else holds. */
  readonly saving = new PendingTasks();
  readonly inFlight: InFlight;
  readonly #consumer: Consumer;
  readonly #store: Backend;
  readonly #onRoom: () => void;

  constructor(consumed: ConsumedQueue, consumer: Consumer, store: Backend, onRoom: () => void) {
    this.consumed = consumed;
    this.inFlight = new InFlight(consumer.maxBytes);
    this.#consumer = consumer;
    this.#store = store;
    this.#onRoom = onRoom;
  }

  get name(): string {
    return this.consumed.queue.name;
  }

  /** Whether the socket may be read for this queue. */
  get hasRoom(): boolean {
    return this.inFlight.room > this.fromStore.size + this.saving.size;
  }

  get storePrefetch(): number {
    return Math.max(0, Math.ceil(this.inFlight.prefetch * STORE_SHARE) - this.inFlight.count);
  }

  deliver(delivery: SocketDelivery): void {
    this.#keep(delivery);
    this.#consumer.onJobs(this.name, [delivery]);
  }

  /** Tells whether the worker still had the delivery. */
  remove(delivery: SocketDelivery): boolean {
    if (!this.fromSocket.delete(delivery)) return false;
    this.inFlight.remove(delivery.job.body.length);
    return true;
  }

  /** Stores the next states of deliveries that have been removed. If that fails, they are the worker's again. */
  async replace(deliveries: readonly SocketDelivery[], jobs: readonly NewJob[]): Promise<void> {
    try {
      await this.#store.enqueue(this.consumed.queue, jobs);
    } catch (error) {
      for (const delivery of deliveries) this.#keep(delivery);
      throw error;
    }
  }

  /** A request is refused, and any other message is saved in the store. */
  handBack({ job, reply }: SocketDelivery): void {
    if (reply) {
      reply({ error: 'the worker stopped or paused before the request was handled' });
      return;
    }
    const saved = this.#keepSaving(job);
    this.saving.add(saved);
    void saved.then(this.#onRoom);
  }

  async close(): Promise<void> {
    for (const delivery of this.fromSocket) if (this.remove(delivery)) this.handBack(delivery);
    await this.saving.ended();
  }

  #keep(delivery: SocketDelivery): void {
    this.fromSocket.add(delivery);
    this.inFlight.add(delivery.job.body.length);
  }

  /** Nothing else holds the job, so this keeps trying for as long as the store is open. */
  async #keepSaving(job: JobRecord): Promise<void> {
    for (; ; await sleep(SAVE_AGAIN_AFTER_MS)) {
      try {
        await this.#store.enqueue(this.consumed.queue, [job]);
        return;
      } catch (error) {
        this.#consumer.onError(error as Error, this.name);
        if (codeOf(error) === 'closed') return;
      }
    }
  }
}
