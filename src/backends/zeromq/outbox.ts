import {
  type Backend,
  type Consumer,
  type Delivery,
  type Outgoing,
  type QueueSpec,
  type Subscription,
  without,
} from '../../contract/index.ts';
import { noop, PendingTasks } from '../../util/async.ts';
import { sleep } from '../../util/timers.ts';
import type { Sender } from './sender.ts';

const TO = 'x-holdfast-to';
const TRY_AGAIN_AFTER = 1000;

/** Delayed sends. They are held in the store like any other packet, and this consumer sends each one when it is due. */
export class Outbox implements Consumer {
  readonly queue: QueueSpec;
  readonly exclusive = false;
  readonly ordered = false;
  readonly fixedWindow = 100;
  readonly #store: Backend;
  readonly #sender: Sender;
  readonly #sending = new PendingTasks();
  #closed = false;
  #subscription: Promise<Subscription | undefined> | undefined;

  constructor(endpoint: string, store: Backend, sender: Sender) {
    this.queue = {
      name: `outbox ${endpoint}`,
      maxPriority: 0,
      messageTtl: undefined,
      format: 'message',
      contentType: '',
    };
    this.#store = store;
    this.#sender = sender;
  }

  get window(): number {
    return this.#closed ? 0 : this.fixedWindow;
  }

  get inHand(): number {
    return this.#sending.size;
  }

  /** Takes up what an earlier process left. Looking creates no store, so a sender that delays nothing needs none. */
  async resume(): Promise<void> {
    const { ready, running, held } = await this.#store.counts(this.queue.name);
    if (ready || running || held) await this.#subscribe();
  }

  async hold(name: string, packets: readonly Outgoing[], signal: AbortSignal | undefined): Promise<undefined> {
    this.#sender.frame(name, packets);
    await this.#sender.opened;
    await this.#subscribe();
    await this.#store.publish(
      this.queue,
      packets.map((packet) => ({ ...packet, headers: { ...packet.headers, [TO]: name } })),
      signal,
    );
  }

  deliver(deliveries: readonly Delivery[]): void {
    for (const delivery of deliveries) {
      const sending = this.#send(delivery);
      this.#sending.add(sending);
      void sending.then(async () => (await this.#subscription)?.refresh());
    }
  }

  setPaused(): void {}

  revoke(): void {}

  /** A producer has no log. What cannot be sent stays in the store, where the admin can count it. */
  report(): void {}

  /** Call this after the sender has closed, so that no send is left waiting. */
  async close(): Promise<void> {
    this.#closed = true;
    await this.#sending.ended();
    await (await this.#subscription?.catch(noop))?.close();
  }

  #subscribe(): Promise<unknown> {
    if (this.#closed) return Promise.resolve();
    this.#subscription ??= this.#store.consume([this]).then(
      ([subscription]) => {
        subscription?.refresh();
        return subscription;
      },
      (error) => {
        this.#subscription = undefined;
        throw error;
      },
    );
    return this.#subscription;
  }

  async #send(delivery: Delivery): Promise<void> {
    const { packet } = delivery;
    try {
      await this.#sender.send(packet.headers[TO] ?? packet.name, [
        { ...packet, headers: without(packet.headers, [TO]) },
      ]);
      delivery.finish();
    } catch {
      if (!this.#closed) await sleep(TRY_AGAIN_AFTER);
      delivery.handBack();
    }
  }
}
