import {
  type Backend,
  type Capabilities,
  type Consumer,
  type Counts,
  closedError,
  type DeadEntry,
  type Outgoing,
  type Packet,
  type QueueSpec,
  type ScheduleStep,
  type Subscription,
} from '../../contract/index.ts';
import { noop } from '../../util/async.ts';
import { nextTurn } from '../../util/timers.ts';
import { GroupCommitter, type Write } from './group-commit.ts';
import * as jobs from './lookups.ts';
import * as queues from './queues.ts';
import { DEAD, HELD } from './schema.ts';
import { Stay } from './stay.ts';
import type { Stored } from './stored.ts';

const PAGE = 1000;

export class SqliteBackend implements Backend {
  readonly name = 'sqlite';
  readonly address: string;
  readonly capabilities: Capabilities = {
    unique: true,
    exclusive: true,
    followsWindow: true,
    expiry: false,
    lateness: 1,
  };
  readonly #file: GroupCommitter;
  #closing: Promise<void> | undefined;

  constructor(path: string, shared: boolean) {
    this.address = `sqlite:${path}`;
    this.#file = new GroupCommitter(path, shared);
  }

  declare({ name }: QueueSpec): Promise<void> {
    return this.#file.write((sql) => queues.register(sql, name));
  }

  publish({ name }: QueueSpec, packets: readonly Outgoing[], signal?: AbortSignal): Promise<string[] | undefined> {
    const add: Write<string[] | undefined> = (_, arrivals) =>
      signal?.aborted ? undefined : packets.map((packet) => arrivals.add(name, packet));
    // Without keys there is nothing to tell, and all the calls of a tick share one promise.
    return packets.some(({ unique }) => unique) ? this.#change(name, add) : this.#file.write(add, name);
  }

  async consume(consumers: readonly Consumer[]): Promise<Subscription[]> {
    const stay = new Stay(this.#file, consumers);
    const subscriptions = await stay.begin();
    if (!this.#closing) return subscriptions;
    await stay.end().catch(noop);
    throw closedError(this.name);
  }

  close(): Promise<void> {
    this.#closing ??= Promise.allSettled([...this.#file.participants].map((stay) => stay.backendClosing())).then(() =>
      this.#file.close(),
    );
    return this.#closing;
  }

  async counts(queue: string): Promise<Counts> {
    return (await this.#file.read((sql) => jobs.count(sql, queue))) ?? { ready: 0, running: 0, held: 0, dead: 0 };
  }

  async *browseDead(queue: string): AsyncGenerator<DeadEntry[]> {
    // Counted first, so that redriven jobs which die again are not met a second time.
    const total = (await this.#file.read((sql) => jobs.countDead(sql, queue))) ?? 0;
    for await (const page of this.#pages(queue, DEAD, total)) {
      yield page.map((letter) => ({
        packet: letter,
        remove: () => this.#change(queue, (sql) => jobs.removeDead(sql, letter)),
        redrive: (job) =>
          this.#change(queue, (sql, arrivals) => {
            const removed = jobs.removeDead(sql, letter);
            if (removed) arrivals.add(queue, job);
            return removed;
          }),
      }));
    }
  }

  async hasQueue(queue: string): Promise<boolean> {
    return (await this.listQueues()).includes(queue);
  }

  async isPaused(queue: string): Promise<boolean> {
    return (await this.#file.read((sql) => queues.look(sql, queue).paused)) ?? false;
  }

  setPaused(queue: string, paused: boolean): Promise<void> {
    return this.#change(queue, (sql) => queues.setPaused(sql, queue, paused));
  }

  async listQueues(): Promise<string[]> {
    return (await this.#file.read(queues.list)) ?? [];
  }

  async listHeld(queue: string, limit: number): Promise<Packet[]> {
    const held: Packet[] = [];
    for await (const page of this.#pages(queue, HELD, limit, Date.now())) held.push(...page);
    return held;
  }

  cancel(queue: string, id: string): Promise<boolean> {
    return this.#change(queue, (sql) => jobs.cancel(sql, queue, id));
  }

  release(queue: string, id: string): Promise<boolean> {
    return this.#change(queue, (sql) => jobs.release(sql, queue, id));
  }

  advance({ name }: QueueSpec, cursor: string, step: ScheduleStep): Promise<void> {
    return this.#change(name, (sql, arrivals) => {
      queues.register(sql, name);
      const next = step(queues.readCursor(sql, name, cursor));
      if (next) queues.writeCursor(sql, name, cursor, next.state);
      if (next?.packet) arrivals.add(name, next.packet);
    });
  }

  async cursorNames(queue: string): Promise<string[]> {
    return (await this.#file.read((sql) => queues.cursorNames(sql, queue))) ?? [];
  }

  async listCursors(queue: string): Promise<string[]> {
    return (await this.#file.read((sql) => queues.listCursors(sql, queue))) ?? [];
  }

  #change<T>(queue: string, change: Write<T>): Promise<T> {
    let result: T;
    const written = this.#file.write((sql, arrivals) => {
      result = change(sql, arrivals);
    }, queue);
    return written.then(() => result);
  }

  async *#pages(queue: string, state: number, limit: number, from = 0): AsyncGenerator<Stored[]> {
    let after = { dueAt: from, seq: 0 };
    for (let left = limit; left > 0; ) {
      const page = (await this.#file.read((sql) => jobs.page(sql, queue, state, after, Math.min(left, PAGE)))) ?? [];
      if (page.length === 0) return;
      yield page;
      left -= page.length;
      after = page.at(-1) as Stored;
      // Reads are synchronous, so a long search would otherwise keep the event loop to itself.
      await nextTurn();
    }
  }
}
