import type { GetMessage } from 'amqplib';
import type { QueueSpec } from '../../definitions/queue.ts';
import { toWire } from '../../formats/wire.ts';
import { createMutex, noop } from '../../util/async.ts';
import type { ScheduleStep } from '../features.ts';
import type { Connection } from './connection.ts';
import { lock } from './lock.ts';
import type { Router } from './router.ts';
import type { Settings } from './settings.ts';
import { declareQueue, hashedQueue, plainArguments } from './topology.ts';

/** A client cannot list queues, so the state under this name lists a queue's schedules. */
const INDEX = '';

/** A schedule's state is the last message of a queue of its own, and is changed under a lock. */
export class ScheduleStates {
  readonly #router: Router;
  readonly #settings: Settings;
  /** The schedules that this process has put in their index, by the names of their queues. */
  readonly #indexed = new Set<string>();
  readonly #runExclusive = createMutex();

  constructor(router: Router, settings: Settings) {
    this.#router = router;
    this.#settings = settings;
  }

  async advance(connection: Connection, queue: QueueSpec, schedule: string, step: ScheduleStep): Promise<void> {
    const name = hashedQueue(queue.name, 'cron', schedule);
    const { existed, exists } = await this.#change(connection, name, step, queue);
    if (existed && exists && this.#indexed.has(name)) return;
    await this.#changeIndex(connection, queue.name, (names) => (exists ? names.add(schedule) : names.delete(schedule)));
    if (exists) this.#indexed.add(name);
  }

  async names(connection: Connection, queue: string): Promise<string[]> {
    return [...(await this.#changeIndex(connection, queue, noop))];
  }

  async #changeIndex(
    connection: Connection,
    queue: string,
    change: (names: Set<string>) => void,
  ): Promise<Set<string>> {
    let names = new Set<string>();
    const step: ScheduleStep = (state) => {
      names = new Set(JSON.parse(state ?? '[]'));
      change(names);
      return { state: names.size > 0 ? JSON.stringify([...names]) : undefined };
    };
    await this.#runExclusive(() => this.#change(connection, hashedQueue(queue, 'cron', INDEX), step));
    return names;
  }

  /**
   * The job is confirmed before the new state, and that before the old state is acked. A process that dies in the
   * milliseconds between the first two leaves the step to be taken again, which publishes the same id twice.
   */
  async #change(
    connection: Connection,
    name: string,
    step: ScheduleStep,
    target?: QueueSpec,
  ): Promise<{ existed: boolean; exists: boolean }> {
    if (!(await connection.check(name)) && step(undefined)?.state === undefined)
      return { existed: false, exists: false };
    const unlock = await lock(connection, name, this.#settings.enqueueTimeout);
    try {
      const channel = await connection.channel();
      try {
        await declareQueue(channel, name, plainArguments(this.#settings.queueType));
        let last: GetMessage | undefined;
        for (let next = await channel.get(name); next; next = await channel.get(name)) last = next;
        const { state, job } = step(last?.content.toString()) ?? { state: last?.content.toString() };
        if (job && target) await this.#router.publish(target, [toWire(job, target.name, target.format)]);
        if (state === undefined) await channel.deleteQueue(name);
        else {
          // Written again even if unchanged: a requeue is not confirmed, and the next reader could find nothing.
          await this.#router.publishMarker(name, state);
          if (last) channel.ack(last, true);
        }
        return { existed: last !== undefined, exists: state !== undefined };
      } finally {
        await channel.close().catch(noop);
      }
    } finally {
      await unlock();
    }
  }
}
