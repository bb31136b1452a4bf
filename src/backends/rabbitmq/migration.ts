import type { Channel } from 'amqplib';
import type { QueueSpec } from '../../definitions/queue.ts';
import { errorMessage, HoldfastError } from '../../util/errors.ts';
import { sleep } from '../../util/timers.ts';
import { Browser } from './browse.ts';
import type { Connection } from './connection.ts';
import type { ConnectionManager } from './connection-manager.ts';
import { tryLock } from './lock.ts';
import type { Router } from './router.ts';
import type { Settings } from './settings.ts';
import {
  deadQueue,
  declareDead,
  declareQueue,
  declareWork,
  isQuorumQueue,
  Mismatch,
  plainArguments,
} from './topology.ts';

/** A queue whose length changes in this time still has producers. */
const WATCH_FOR_MS = 500;

interface Step {
  readonly description: string;
  apply(): Promise<void>;
}

/**
 * Brings the queues of an old deployment in line with their definition. A message is always confirmed in its new
 * place before it is acked in the old one, and the plan is read from the broker alone, so a kill can be resumed from.
 */
export class Migration {
  readonly #connections: ConnectionManager;
  readonly #connection: Connection;
  readonly #router: Router;
  readonly #settings: Settings;
  readonly #queue: QueueSpec;

  constructor(
    connections: ConnectionManager,
    connection: Connection,
    router: Router,
    settings: Settings,
    queue: QueueSpec,
  ) {
    this.#connections = connections;
    this.#connection = connection;
    this.#router = router;
    this.#settings = settings;
    this.#queue = queue;
  }

  async run(apply: boolean): Promise<string[]> {
    if (!apply) return (await this.#plan()).map(({ description }) => description);
    const unlock = await tryLock(this.#connection, `${this.#queue.name}.migration`);
    if (!unlock) throw this.#cannotMigrate('another migration of it is under way');
    try {
      const steps = await this.#plan();
      for (const step of steps) await step.apply();
      return steps.map(({ description }) => description);
    } finally {
      await unlock();
    }
  }

  async #plan(): Promise<Step[]> {
    const { name } = this.#queue;
    // `q.retry` goes first: while `q` is being recreated, what expires from it would be lost.
    const steps = [
      await this.#planRetryQueue(),
      await this.#planRecreation(name, (channel) => declareWork(channel, this.#queue, this.#settings)),
      await this.#planRecreation(deadQueue(name), (channel) => declareDead(channel, name, this.#settings)),
    ];
    return steps.filter((step) => step !== undefined);
  }

  async #planRetryQueue(): Promise<Step | undefined> {
    const { name } = this.#queue;
    const retry = `${name}.retry`;
    const found = await this.#connection.check(retry);
    // One with a dead queue of its own is a work queue that happens to have this name.
    if (!found || (await this.#connection.check(deadQueue(retry)))) return undefined;
    await this.#checkUnused(retry);
    return {
      description: `Move the ${found.messageCount} jobs of ${retry} onto ${name}, where they are ready at once, and delete ${retry}`,
      apply: async () => {
        if (!(await this.#connection.check(name)))
          await this.#connection.control((channel) => declareWork(channel, this.#queue, this.#settings));
        await this.#moveAndDelete(retry, name);
      },
    };
  }

  async #planRecreation(name: string, declare: (channel: Channel) => Promise<void>): Promise<Step | undefined> {
    const tempQueue = `${name}.migrating`;
    const leftOver = await this.#connection.check(tempQueue);
    const mismatch = (await this.#connection.check(name)) && (await this.#mismatch(declare));
    if (!mismatch && !leftOver) return undefined;
    if (mismatch) await this.#checkSafeToDelete(name);
    const count =
      (leftOver?.messageCount ?? 0) + (mismatch ? ((await this.#connection.check(name))?.messageCount ?? 0) : 0);
    return {
      description: mismatch
        ? `Recreate ${name}, which has another ${mismatch.argument}, and keep its ${count} jobs in order by way of ${tempQueue}`
        : `Finish recreating ${name}: move the last ${count} jobs back from ${tempQueue}, and delete that`,
      apply: async () => {
        if (mismatch) {
          await this.#connection.control((channel) => declareQueue(channel, tempQueue, plainArguments('classic')));
          await this.#moveAndDelete(name, tempQueue);
        }
        await this.#connection.control(declare);
        await this.#router.holds.rebind(this.#connection, name);
        await this.#moveAndDelete(tempQueue, name);
      },
    };
  }

  async #mismatch(declare: (channel: Channel) => Promise<unknown>): Promise<Mismatch | undefined> {
    try {
      await this.#connection.control(declare);
      return undefined;
    } catch (error) {
      if (error instanceof Mismatch) return error;
      throw error;
    }
  }

  async #checkUnused(name: string): Promise<{ messageCount: number } | undefined> {
    const found = await this.#connection.check(name);
    if (found?.consumerCount)
      throw this.#cannotMigrate(`${name} has ${found.consumerCount} consumers. Stop its workers first`);
    return found;
  }

  async #checkSafeToDelete(name: string): Promise<void> {
    const before = await this.#checkUnused(name);
    await sleep(WATCH_FOR_MS);
    const after = await this.#checkUnused(name);
    if (Number(after?.messageCount) > Number(before?.messageCount)) {
      throw this.#cannotMigrate(
        `jobs are still arriving in ${name}. Stop its producers, and let its held jobs come due`,
      );
    }
    // That kind cannot be deleted on the condition that it is empty.
    if (await isQuorumQueue(this.#connection, name, 'classic')) {
      throw this.#cannotMigrate(
        `${name} is a quorum queue, which cannot be deleted safely. Drain it, and delete it yourself`,
      );
    }
  }

  async #moveAndDelete(source: string, target: string): Promise<void> {
    for await (const page of new Browser(this.#connections, this.#router, source, target).pages(false)) {
      await Promise.all(page.map((entry) => entry.move(entry.message)));
    }
    try {
      await this.#connection.control((channel) => channel.deleteQueue(source, { ifEmpty: true, ifUnused: true }));
    } catch (error) {
      throw this.#cannotMigrate(
        `${source} is still in use. Nothing is lost: stop what uses it and migrate again (${errorMessage(error)})`,
      );
    }
  }

  #cannotMigrate(why: string): HoldfastError {
    return new HoldfastError('storage', `Cannot migrate ${this.#queue.name}: ${why}`);
  }
}
