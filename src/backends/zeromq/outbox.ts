import { without } from '../../definitions/job-record.ts';
import { MAX_LIMITS } from '../../definitions/limits.ts';
import type { QueueSpec } from '../../definitions/queue.ts';
import { fromWire, type WireMessage } from '../../formats/wire.ts';
import { noop, PendingTasks } from '../../util/async.ts';
import { sleep } from '../../util/timers.ts';
import type { Backend, Consumer, Delivery, Subscription, Transition } from '../backend.ts';
import type { Sender } from './sender.ts';

const TO = 'x-holdfast-to';
const RETRY_AFTER_MS = 1000;
const PREFETCH = 100;

/** Delayed sends. They are held in the store as they will go on the wire, and each is sent when it is due. */
export class Outbox {
  readonly #queue: QueueSpec;
  readonly #store: Backend;
  readonly #sender: Sender;
  readonly #sending = new PendingTasks();
  #closed = false;
  #subscription: Promise<Subscription> | undefined;

  constructor(endpoint: string, store: Backend, sender: Sender) {
    this.#queue = {
      name: `outbox ${endpoint}`,
      maxPriority: 0,
      messageTtl: undefined,
      format: 'message',
      contentType: '',
    };
    this.#store = store;
    this.#sender = sender;
  }

  /** Takes up what an earlier process left. Counting creates no store, so a sender that delays nothing needs none. */
  async resume(): Promise<void> {
    const { ready, running, held } = await this.#store.admin.counts(this.#queue.name);
    if (ready || running || held) await this.#subscribe();
  }

  async hold(name: string, messages: readonly WireMessage[], signal: AbortSignal | undefined): Promise<undefined> {
    this.#sender.frame(name, messages);
    await this.#sender.opened;
    await this.#subscribe();
    const jobs = messages.map((message) => ({
      ...fromWire({ ...message, headers: { ...message.headers, [TO]: name } }, 'message'),
      dueAtIsDate: message.dueAtIsDate,
    }));
    await this.#store.enqueue(this.#queue, jobs, signal);
  }

  /** Call this after the sender has closed, so that no send is left waiting. */
  async close(): Promise<void> {
    this.#closed = true;
    const subscription = await this.#subscription?.catch(noop);
    subscription?.setPrefetch(this.#queue.name, 0);
    await this.#sending.ended();
    await subscription?.close();
  }

  async #subscribe(): Promise<void> {
    if (this.#closed) return;
    const consumer: Consumer = {
      queues: [{ queue: this.#queue, concurrency: PREFETCH, exclusive: false, ordered: false }],
      limits: MAX_LIMITS,
      maxBytes: MAX_LIMITS.payloadBytes,
      onJobs: (_, deliveries) => {
        for (const delivery of deliveries) this.#sending.add(this.#send(delivery));
      },
      onLost: noop,
      onPaused: noop,
      // A producer has no log. What cannot be sent stays in the store, where the admin can count it.
      onError: noop,
    };
    this.#subscription ??= this.#store.subscribe(consumer);
    try {
      (await this.#subscription).setPrefetch(this.#queue.name, PREFETCH);
    } catch (error) {
      this.#subscription = undefined;
      throw error;
    }
  }

  async #send(delivery: Delivery): Promise<void> {
    const { job } = delivery;
    let transition: Transition = { to: 'forwarded' };
    try {
      await this.#sender.send(job.headers[TO] ?? job.name, [{ ...job, headers: without(job.headers, [TO]) }]);
    } catch {
      transition = { to: 'ready' };
      if (!this.#closed) await sleep(RETRY_AFTER_MS);
    }
    const subscription = (await this.#subscription) as Subscription;
    while ((await subscription.settle([{ delivery, transition }])).failed.size > 0 && !this.#closed)
      await sleep(RETRY_AFTER_MS);
  }
}
