import type { Consumer } from '../../contract/index.ts';
import type { Claims } from './claims.ts';
import type { Connection } from './connection.ts';
import * as line from './line.ts';
import * as queues from './queues.ts';
import type { Stored } from './stored.ts';

/** Claims the jobs of one queue for one consumer, and remembers when it is worth looking again. */
export class Feed {
  readonly consumer: Consumer;
  /** When the first held job can be claimed. */
  wakeAt = Infinity;
  /** The queue has changed since the last look, which is then taken even if the consumer has no room. */
  #changed = true;
  #mayHaveWork = false;
  #paused = false;
  #claimed: Stored[] = [];

  constructor(consumer: Consumer) {
    this.consumer = consumer;
  }

  changed(): void {
    this.#changed = true;
  }

  /** Whether there is anything to claim. It only reads, so idle workers do not fight over the write lock. */
  hasWork(sql: Connection, worker: number, now: number): queues.Look | undefined {
    const { window, inHand, queue } = this.consumer;
    const hasRoom = inHand < window;
    if (!this.#changed && !(hasRoom && (this.#mayHaveWork || now >= this.wakeAt))) return undefined;
    const look = queues.look(sql, queue.name);
    const allowed = !look.paused && (look.owner ?? worker) === worker;
    this.wakeAt = allowed ? look.nextDue + 1 : Infinity;
    this.#changed = false;
    this.#paused = look.paused;
    this.#mayHaveWork = allowed && (look.hasReady || now >= this.wakeAt);
    return hasRoom && this.#mayHaveWork ? look : undefined;
  }

  claim(sql: Connection, worker: number, now: number): void {
    const look = this.hasWork(sql, worker, now);
    if (!look) return;
    const { window, inHand, queue, exclusive } = this.consumer;
    if (exclusive && look.owner === null) queues.setOwner(sql, queue.name, worker);
    if (now >= this.wakeAt) line.promote(sql, look.id, now);
    this.#claimed = line.claim(sql, look.id, worker, window - inHand);
  }

  /** Only after the commit: until then the claim could still be rolled back. */
  deliver(claims: Claims): void {
    this.consumer.setPaused(this.#paused);
    if (this.#claimed.length === 0) return;
    const { name } = this.consumer.queue;
    this.consumer.deliver(this.#claimed.splice(0).map((job) => claims.deliveryOf(job, name)));
  }

  rolledBack(): void {
    this.#claimed = [];
    this.#changed = true;
  }
}
