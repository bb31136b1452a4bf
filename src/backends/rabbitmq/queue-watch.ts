import { noop } from '../../util/async.ts';
import type { Consumer } from '../backend.ts';
import type { Connection } from './connection.ts';
import type { DelayStrategy } from './delay-strategy.ts';
import { hasPauseExchange, hasPauseMessage } from './pause.ts';
import type { Settings } from './settings.ts';
import { deadQueue, declareDead } from './topology.ts';

/** These are numbers of checks, which come once a second. Finding the hold queues leaves errors in the broker's log, so it is rare. */
const CHECK_HOLDS_EVERY = 5;
const FIND_HOLDS_EVERY = 300;

const POLICY_ADVICE = 'See whether a policy of the broker matches it by mistake';

/** What a consumer has to ask the broker, because the broker does not tell: a pause, and queues that have gone. */
export class QueueWatch {
  readonly #connection: Connection;
  readonly #consumer: Consumer;
  readonly #queue: string;
  readonly #holds: DelayStrategy;
  readonly #settings: Settings;
  #checks = 0;
  /** Unknown at first. */
  #paused: boolean | undefined;

  constructor(connection: Connection, consumer: Consumer, queue: string, holds: DelayStrategy, settings: Settings) {
    this.#connection = connection;
    this.#consumer = consumer;
    this.#queue = queue;
    this.#holds = holds;
    this.#settings = settings;
  }

  /** The flag lives on one node. While that node is down, the queue stays as it was last seen. */
  async checkPause(): Promise<void> {
    const name = this.#queue;
    const check = async (): Promise<void> => {
      // Asking for an exchange that is not there leaves an error in the broker's log, so it is not done every time.
      this.#paused =
        (await hasPauseMessage(this.#connection, name)) ||
        (this.#paused !== false && (await hasPauseExchange(this.#connection, name)));
      this.#consumer.onPaused(name, this.#paused);
    };
    await check().catch(noop);
  }

  async checkQueues(): Promise<void> {
    const name = this.#queue;
    const checks = this.#checks++;
    // The check also counts as a use of a classic queue, so that an `expires` policy leaves it alone.
    if (!(await this.#connection.check(deadQueue(name)))) {
      await this.#connection.control((channel) => declareDead(channel, name, this.#settings));
      this.#reportDeleted([deadQueue(name)]);
    }
    if (checks % FIND_HOLDS_EVERY === 0) await this.#holds.count(this.#connection, name);
    else if (checks % CHECK_HOLDS_EVERY === 0)
      this.#reportDeleted(await this.#holds.findDeleted(this.#connection, name));
  }

  #reportDeleted(queues: readonly string[]): void {
    if (queues.length === 0) return;
    this.#consumer.onError(
      new Error(`RabbitMQ has deleted ${queues.join(', ')}, with any jobs in it. ${POLICY_ADVICE}`),
      this.#queue,
    );
  }
}
