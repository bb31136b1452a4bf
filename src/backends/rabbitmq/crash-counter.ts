import type { Message } from 'amqplib';
import type { Suspect } from '../../contract/index.ts';
import { noop, withTimeout } from '../../util/async.ts';
import type { Connection } from './connection.ts';
import type { Router } from './router.ts';
import { declareQueue, hashedQueue, plainArguments } from './topology.ts';

/** A tally whose job was finished elsewhere cleans itself up after a day. */
const ARGUMENTS = { ...plainArguments('classic'), 'x-expires': 86_400_000 };

/** In an alarm nothing can be published, and running jobs is what ends the alarm. */
const LONGEST_WAIT_MS = 1000;

/**
 * Counts the unfinished runs of a redelivered message. The broker's own signs cannot: they also mark messages that
 * were only prefetched or were handed back, and a message cannot be changed in place. So the count is the length
 * of a small queue that is named after the message, and lasts while the message runs.
 */
export class CrashCounter implements Suspect {
  readonly #connection: Connection;
  readonly #router: Router;
  readonly #name: string;
  #declared = false;
  #noting: Promise<unknown> | undefined;

  constructor(connection: Connection, router: Router, queue: string, { properties, content }: Message) {
    this.#connection = connection;
    this.#router = router;
    this.#name = hashedQueue(queue, 'runs', properties.messageId || content);
  }

  unfinishedRuns(): Promise<number> {
    this.#declared = true;
    return this.#connection.control((channel) => declareQueue(channel, this.#name, ARGUMENTS));
  }

  async beginRun(): Promise<void> {
    this.#noting = withTimeout(LONGEST_WAIT_MS, this.#router.publishMarker(this.#name), noop);
    await this.#noting;
  }

  async endRun(): Promise<void> {
    await this.#connection.control((channel) => channel.get(this.#name, { noAck: true }));
  }

  async clear(): Promise<void> {
    await this.#noting?.catch(noop);
    if (this.#declared) await this.#connection.control((channel) => channel.deleteQueue(this.#name)).catch(noop);
  }
}
