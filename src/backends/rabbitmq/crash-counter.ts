import type { Message } from 'amqplib';
import { createMutex, noop, withTimeout } from '../../util/async.ts';
import type { Connection } from './connection.ts';
import type { Router } from './router.ts';
import { declareQueue, hashedQueue, plainArguments } from './topology.ts';

/** If the job is finished by a worker that does not suspect it, its counter deletes itself after a day. */
const ARGUMENTS = { ...plainArguments('classic'), 'x-expires': 86_400_000 };

/** In an alarm nothing can be published, and running jobs is what ends the alarm. */
const LONGEST_WAIT_MS = 1000;

/**
 * Counts the crashes of a redelivered message. The broker's own counts are of no use, since they also include messages that
 * were only prefetched or were handed back, and a message cannot be changed in place. So the count is the length
 * of a small queue that is named after the message, and lasts while the message runs.
 *
 * The queue is declared only when the job starts. A worker that dies or is cut off cannot delete its counters, and one
 * for each prefetched message would soon add up to more open files than the broker is allowed.
 */
export class CrashCounter {
  readonly #connection: Connection;
  readonly #router: Router;
  readonly #name: string;
  readonly #runExclusive = createMutex();
  #exists = false;
  #length = 0;

  constructor(connection: Connection, router: Router, queue: string, { properties, content }: Message) {
    this.#connection = connection;
    this.#router = router;
    this.#name = hashedQueue(queue, 'runs', properties.messageId || content);
  }

  /** The crash that made the message a suspect is not in the queue. */
  read(): Promise<number> {
    return this.#runExclusive(async () => {
      const found = await this.#connection.check(this.#name);
      this.#exists = found !== undefined;
      this.#length = found?.messageCount ?? 0;
      return this.#length + 1;
    });
  }

  write(crashes: number): Promise<void> {
    return this.#runExclusive(async () => {
      if (this.#length < crashes - 1) {
        await this.#connection.control((channel) => declareQueue(channel, this.#name, ARGUMENTS));
        this.#exists = true;
      }
      for (; this.#length < crashes - 1; this.#length++)
        await withTimeout(LONGEST_WAIT_MS, this.#router.publishMarker(this.#name), noop);
      for (; this.#length > crashes - 1; this.#length--)
        await this.#connection.control((channel) => channel.get(this.#name, { noAck: true }));
    });
  }

  async clear(): Promise<void> {
    await this.#runExclusive(async () => {
      if (this.#exists) await this.#connection.control((channel) => channel.deleteQueue(this.#name));
    }).catch(noop);
  }
}
