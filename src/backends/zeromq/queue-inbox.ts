import type { Backend, Consumer, Delivery, Outgoing, Packet, Reply, Subscription } from '../../contract/index.ts';
import { PendingTasks } from '../../util/async.ts';
import { codeOf } from '../../util/errors.ts';
import { LinkedNode, LinkedSet } from '../../util/linked-set.ts';
import { sleep } from '../../util/timers.ts';

const SAVE_AGAIN_AFTER = 500;

/** A message from the socket. It exists only in memory, so anything but finishing it is a write to the store. */
export class SocketDelivery extends LinkedNode implements Delivery {
  readonly packet: Packet;
  readonly fault: Delivery['fault'];
  readonly answer: ((answer: Reply) => void) | undefined;
  readonly #subscriber: QueueInbox;

  constructor(subscriber: QueueInbox, packet: Packet, fault: Delivery['fault'], answer: Delivery['answer']) {
    super();
    this.#subscriber = subscriber;
    this.packet = packet;
    this.fault = fault;
    this.answer = answer;
    subscriber.unsettled.add(this);
  }

  finish(): void {
    this.#subscriber.unsettled.delete(this);
  }

  async replace(successor: Outgoing): Promise<void> {
    const { unsettled } = this.#subscriber;
    if (!unsettled.delete(this)) return;
    await this.#subscriber.store(successor).catch((error: unknown) => {
      unsettled.add(this);
      throw error;
    });
  }

  handBack(): void {
    if (!this.#subscriber.unsettled.delete(this)) return;
    if (this.answer) this.answer({ error: 'the worker stopped or paused before the request was handled' });
    else this.#subscriber.save(this.packet);
  }
}

/** One consumer, fed by the socket and by its queue in the store. */
export class QueueInbox {
  readonly consumer: Consumer;
  readonly unsettled = new LinkedSet<SocketDelivery>();
  /** Packets on their way into the store, which nothing else holds. */
  readonly saving = new PendingTasks();
  readonly #store: Backend;
  readonly #mayHaveRoom: () => void;

  #fromStore: Subscription | undefined;

  constructor(consumer: Consumer, store: Backend, mayHaveRoom: () => void) {
    this.consumer = consumer;
    this.#store = store;
    this.#mayHaveRoom = mayHaveRoom;
  }

  get hasRoom(): boolean {
    return this.consumer.inHand + this.saving.size < this.consumer.window;
  }

  /** The store gets a wider window than the socket, which would otherwise take every free place before it. */
  get storeConsumer(): Consumer {
    const { consumer } = this;
    return {
      queue: consumer.queue,
      exclusive: consumer.exclusive,
      ordered: consumer.ordered,
      fixedWindow: consumer.fixedWindow,
      get window() {
        return Math.ceil(consumer.window * 1.25);
      },
      get inHand() {
        return consumer.inHand;
      },
      deliver: (deliveries) => consumer.deliver(deliveries),
      setPaused: (paused) => consumer.setPaused(paused),
      // Not passed on: the consumer would also forget the socket's messages, and nothing would bring those back.
      revoke() {},
      report: (error) => consumer.report(error),
    };
  }

  attach(fromStore: Subscription): void {
    this.#fromStore = fromStore;
  }

  refresh(): void {
    this.#fromStore?.refresh();
    this.#mayHaveRoom();
  }

  async store(packet: Outgoing): Promise<void> {
    await this.#store.publish(this.consumer.queue, [packet]);
  }

  /** Stores a packet that nothing else holds, so it keeps trying for as long as the store is open. */
  save(packet: Packet): void {
    const saved = this.#keepSaving(packet);
    this.saving.add(saved);
    void saved.then(this.#mayHaveRoom);
  }

  async close(): Promise<void> {
    // There are some only if the backend is closed under a running worker.
    for (const delivery of this.unsettled.list()) delivery.handBack();
    await this.saving.ended();
    await this.#fromStore?.close();
  }

  async #keepSaving(packet: Packet): Promise<void> {
    for (; ; await sleep(SAVE_AGAIN_AFTER)) {
      try {
        return await this.store(packet);
      } catch (error) {
        this.consumer.report(error as Error);
        if (codeOf(error) === 'closed') return;
      }
    }
  }
}
