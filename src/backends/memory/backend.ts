import { randomUUID } from 'node:crypto';
import {
  type Backend,
  type Capabilities,
  type Consumer,
  type Counts,
  closedError,
  type DeadEntry,
  type Delivery,
  notifyClosed,
  type Outgoing,
  type Packet,
  type QueueSpec,
  type ScheduleStep,
  type Subscription,
} from '../../contract/index.ts';
import { oncePerTick } from '../../util/async.ts';
import { type Clock, DeadlineTimer, steadyClockFor } from '../../util/clock.ts';
import { type Entry, MemoryQueue } from './queue.ts';

export class MemoryBackend implements Backend {
  readonly name = 'memory';
  readonly address = `memory:${randomUUID()}`;
  readonly capabilities: Capabilities = {
    unique: true,
    exclusive: true,
    followsWindow: true,
    expiry: false,
    lateness: 0,
  };
  readonly clock: Clock;
  readonly #queues = new Map<string, MemoryQueue>();
  /** Each consumer, with the entries that it has in hand. */
  readonly #consumers = new Map<Consumer, Set<Entry>>();
  readonly #spanAlarm: DeadlineTimer;
  readonly #dateAlarm: DeadlineTimer;
  readonly #wake = oncePerTick(() => this.#dispatch());
  #closed = false;

  constructor(clock: Clock) {
    this.clock = clock;
    this.#spanAlarm = new DeadlineTimer(steadyClockFor(clock), this.#wake);
    this.#dateAlarm = new DeadlineTimer(clock, this.#wake);
  }

  async declare({ name }: QueueSpec): Promise<void> {
    this.#open(name);
  }

  async publish({ name }: QueueSpec, packets: readonly Outgoing[]): Promise<string[]> {
    const queue = this.#open(name);
    return packets.map((packet) => queue.add(packet));
  }

  async consume(consumers: readonly Consumer[]): Promise<Subscription[]> {
    return consumers.map((consumer) => {
      const queue = this.#open(consumer.queue.name);
      const taken = new Set<Entry>();
      this.#consumers.set(consumer, taken);
      consumer.setPaused(queue.paused);
      const close = async (): Promise<void> => {
        this.#consumers.delete(consumer);
        for (const entry of taken) queue.makeReady(entry);
        taken.clear();
        if (queue.owner === consumer) queue.owner = undefined;
        this.#clearAlarms();
        this.#wake();
      };
      return { refresh: this.#wake, close };
    });
  }

  async close(): Promise<void> {
    this.#closed = true;
    for (const consumer of this.#consumers.keys()) notifyClosed(consumer);
    this.#consumers.clear();
    this.#clearAlarms();
  }

  async counts(name: string): Promise<Counts> {
    return this.#peek(name).counts();
  }

  async *browseDead(name: string): AsyncGenerator<DeadEntry[]> {
    const queue = this.#peek(name);
    const take = async (entry: Entry, job?: Outgoing): Promise<boolean> => {
      if (entry.state !== 'dead') return false;
      queue.remove(entry);
      if (job) this.#open(name).add(job);
      return true;
    };
    yield queue
      .list('dead')
      .map((entry) => ({ packet: entry.packet, remove: () => take(entry), redrive: (job) => take(entry, job) }));
  }

  async hasQueue(name: string): Promise<boolean> {
    return this.#queues.has(name);
  }

  async isPaused(name: string): Promise<boolean> {
    return this.#peek(name).paused;
  }

  async setPaused(name: string, paused: boolean): Promise<void> {
    this.#open(name).paused = paused;
    for (const consumer of this.#consumers.keys()) if (consumer.queue.name === name) consumer.setPaused(paused);
  }

  async listQueues(): Promise<string[]> {
    return [...this.#queues.keys()].sort();
  }

  /** `listHeld`, without the promise. */
  heldNow(name: string): Packet[] {
    return this.#peek(name)
      .list('held')
      .map(({ packet }) => packet);
  }

  async listHeld(name: string, limit: number): Promise<Packet[]> {
    return this.heldNow(name).slice(0, limit);
  }

  async cancel(name: string, id: string): Promise<boolean> {
    const entry = this.#find(name, 'ready', id) ?? this.#find(name, 'held', id);
    if (entry) this.#open(name).remove(entry);
    return entry !== undefined;
  }

  async release(name: string, id: string): Promise<boolean> {
    const entry = this.#find(name, 'held', id);
    if (entry) this.#open(name).replace(entry, { ...entry.packet, dueAt: this.clock.now() });
    return entry !== undefined;
  }

  async advance({ name }: QueueSpec, cursor: string, step: ScheduleStep): Promise<void> {
    const queue = this.#open(name);
    const next = step(queue.cursors.get(cursor));
    if (next?.state !== undefined) queue.cursors.set(cursor, next.state);
    else if (next) queue.cursors.delete(cursor);
    if (next?.packet) queue.add(next.packet);
  }

  async cursorNames(name: string): Promise<string[]> {
    return [...this.#peek(name).cursors.keys()];
  }

  async listCursors(name: string): Promise<string[]> {
    return [...this.#peek(name).cursors.values()];
  }

  #peek(name: string): MemoryQueue {
    if (this.#closed) throw closedError(this.name);
    return this.#queues.get(name) ?? new MemoryQueue(this.clock);
  }

  /** For a change, which consumers are then told of. */
  #open(name: string): MemoryQueue {
    const queue = this.#peek(name);
    this.#queues.set(name, queue);
    this.#wake();
    return queue;
  }

  #find(name: string, state: Entry['state'], id: string): Entry | undefined {
    return this.#peek(name)
      .list(state)
      .find(({ packet }) => packet.id === id);
  }

  #dispatch(): void {
    for (const [consumer, taken] of [...this.#consumers]) {
      const queue = this.#queues.get(consumer.queue.name) as MemoryQueue;
      const { spanEnds, date } = queue.promote();
      this.#spanAlarm.fireBy(spanEnds);
      this.#dateAlarm.fireBy(date);
      const wanted = consumer.window - consumer.inHand;
      if (wanted <= 0 || (queue.owner ?? consumer) !== consumer) continue;
      if (consumer.exclusive) queue.owner = consumer;
      const entries = queue.take(wanted);
      if (entries.length === 0) continue;
      for (const entry of entries) taken.add(entry);
      // To the back of the line, so that consumers take turns.
      this.#consumers.delete(consumer);
      this.#consumers.set(consumer, taken);
      consumer.deliver(entries.map((entry) => this.#delivery(queue, entry, taken)));
    }
  }

  #clearAlarms(): void {
    this.#spanAlarm.clear();
    this.#dateAlarm.clear();
  }

  /** The entry is this delivery's to settle for as long as it is in `taken`. */
  #delivery(queue: MemoryQueue, entry: Entry, taken: Set<Entry>): Delivery {
    const settle = (change: () => void): void => {
      if (taken.delete(entry)) change();
      this.#wake();
    };
    return {
      packet: entry.packet,
      finish: () => settle(() => queue.remove(entry)),
      replace: async (successor) => settle(() => queue.replace(entry, successor)),
      handBack: () => settle(() => queue.makeReady(entry)),
    };
  }
}
