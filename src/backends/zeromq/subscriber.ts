import { setTimeout as sleep } from 'node:timers/promises';
import type { Answer, Backend, Consumer, Delivery, Outgoing, Packet, Subscription } from '../../contract/index.ts';
import { HoldfastError } from '../../support/errors.ts';

const LOOK_EVERY = 1000;
const SAVE_AGAIN_AFTER = 500;

/** A message from the socket. It exists only in memory, so there is nothing to remove, and all else is a write. */
export class SocketDelivery implements Delivery {
  readonly packet: Packet;
  readonly fault: Delivery['fault'];
  readonly answer: ((answer: Answer) => void) | undefined;
  readonly #subscriber: Subscriber;

  constructor(subscriber: Subscriber, packet: Packet, fault: Delivery['fault'], answer: Delivery['answer']) {
    this.#subscriber = subscriber;
    this.packet = packet;
    this.fault = fault;
    this.answer = answer;
  }

  finish(): void {}

  replace(successor: Outgoing): Promise<void> {
    return this.#subscriber.store(successor);
  }

  handBack(): void {
    if (this.answer) this.answer({ error: 'the worker stopped or paused before the request was handled' });
    else this.#subscriber.save(this.packet);
  }
}

/** One consumer, fed by the socket and by its queue in the store. */
export class Subscriber {
  readonly consumer: Consumer;
  readonly #store: Backend;
  readonly #mayHaveRoom: () => void;
  readonly #saving = new Set<Promise<void>>();
  #fromStore: Subscription | undefined;
  #timer: NodeJS.Timeout | undefined;
  #paused = true;

  constructor(consumer: Consumer, store: Backend, mayHaveRoom: () => void) {
    this.consumer = consumer;
    this.#store = store;
    this.#mayHaveRoom = mayHaveRoom;
  }

  get hasRoom(): boolean {
    return !this.#paused && this.consumer.inHand < this.consumer.window;
  }

  /** The store gets a wider window than the socket, which would otherwise take every free place before it. */
  get storeConsumer(): Consumer {
    const { consumer } = this;
    return {
      queue: consumer.queue,
      exclusive: consumer.exclusive,
      fixedWindow: consumer.fixedWindow,
      get window() {
        return Math.ceil(consumer.window * 1.25);
      },
      get inHand() {
        return consumer.inHand;
      },
      deliver: (deliveries) => consumer.deliver(deliveries),
      // Not passed on: the consumer would also forget the socket's messages, and nothing would bring those back.
      revoke() {},
      report: (error) => consumer.report(error),
    };
  }

  async start(fromStore: Subscription): Promise<void> {
    this.#fromStore = fromStore;
    this.#timer = setInterval(() => this.#lookAtPause().catch((error) => this.consumer.report(error)), LOOK_EVERY);
    await this.#lookAtPause();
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
    const saving: Promise<void> = this.#keepSaving(packet).then(() => void this.#saving.delete(saving));
    this.#saving.add(saving);
  }

  get unsaved(): number {
    return this.#saving.size;
  }

  async saved(): Promise<void> {
    await Promise.all(this.#saving);
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    await this.saved();
    await this.#fromStore?.close();
  }

  async #keepSaving(packet: Packet): Promise<void> {
    for (; ; await sleep(SAVE_AGAIN_AFTER)) {
      try {
        return await this.store(packet);
      } catch (error) {
        this.consumer.report(error as Error);
        if (error instanceof HoldfastError && error.code === 'closed') return;
      }
    }
  }

  async #lookAtPause(): Promise<void> {
    this.#paused = await this.#store.isPaused(this.consumer.queue.name);
    this.#mayHaveRoom();
  }
}
