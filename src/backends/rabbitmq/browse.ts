// AMQP can only look at a message by taking it, so there are two ways to leave one where it is.
//
// On a classic queue it stays unacked, and goes back to its place when the channel closes. That writes nothing.
// A quorum queue counts such a return as a failed delivery, and deletes the message at the delivery limit, which a
// policy can lower. It also returns messages out of order. There, each one is published again and then acked, and
// after a pass through the whole queue they are in the same order as before.
import type { Message } from 'amqplib';
import type { WireMessage } from '../../formats/wire.ts';
import type { Connection } from './connection.ts';
import type { ConnectionManager } from './connection-manager.ts';
import { lock, lockName } from './lock.ts';
import { PAGE_SIZE, PageReader, type Taken } from './page-reader.ts';
import { idOfContent, toWireMessage } from './properties.ts';
import type { Router } from './router.ts';

const WAIT_FOR_OTHERS_MS = 120_000;

/** Some hosts close a connection that has more unacked messages than this. */
const UNACKED_LIMIT = 1000;

/**
 * A quorum queue would serve a message that is published again before older ones of a lower priority.
 * So it is published with priority 0, and this header keeps its own.
 */
const PRIORITY = 'x-holdfast-priority';

const isJob = ({ properties }: Message): boolean =>
  properties.headers?.['x-attempt'] !== undefined || properties.type !== undefined;

/** A message that is being looked at. It stays in its queue unless one of these is called. */
export interface BrowsedMessage {
  readonly message: WireMessage;
  remove(): void;
  /** Publishes `replacement` to the target queue, and then removes this message. */
  move(replacement: WireMessage): Promise<void>;
}

/** Goes through the messages that are in `source` at the call. `move` takes one to `target`. */
export class Browser {
  readonly #connections: ConnectionManager;
  readonly #router: Router;
  readonly #source: string;
  readonly #target: string;

  constructor(connections: ConnectionManager, router: Router, source: string, target: string) {
    this.#connections = connections;
    this.#router = router;
    this.#source = source;
    this.#target = target;
  }

  async *pages(isQuorum: boolean): AsyncGenerator<BrowsedMessage[]> {
    const seen = yield* this.#locked((reader, connection) =>
      isQuorum ? this.#republishing(reader, 0) : this.#leavingUnacked(reader, connection),
    );
    if (seen !== undefined) yield* this.#locked((reader) => this.#republishing(reader, seen));
  }

  /** What one reader has taken is hidden from the others, so they take turns. */
  async *#locked<T>(
    read: (reader: PageReader, connection: Connection) => AsyncGenerator<BrowsedMessage[], T>,
  ): AsyncGenerator<BrowsedMessage[], T> {
    const connection = await this.#connections.connectWithTimeout();
    const unlock = await lock(connection, this.#source, WAIT_FOR_OTHERS_MS);
    try {
      const count = (await connection.check(this.#source))?.messageCount ?? 0;
      return yield* read(new PageReader(connection, this.#source, count), connection);
    } finally {
      await unlock();
    }
  }

  /** If the broker does not allow so many unacked messages, it returns how many of those that stay it has shown. */
  async *#leavingUnacked(
    reader: PageReader,
    connection: Connection,
  ): AsyncGenerator<BrowsedMessage[], number | undefined> {
    let failed = false;
    try {
      for (let page = await reader.next(); page.length > 0; page = await reader.next())
        yield page.map((taken) => this.#entryOf(taken));
      return undefined;
    } catch (error) {
      failed = true;
      if (connection.open || reader.acksInDoubt || reader.unacked + PAGE_SIZE < UNACKED_LIMIT) throw error;
      return reader.unacked;
    } finally {
      // After an early end, the last page's acks may still be to send, and a lost connection must not hide that.
      if (connection.open || !failed) await reader.close();
    }
  }

  async *#republishing(reader: PageReader, skip: number): AsyncGenerator<BrowsedMessage[], undefined> {
    // In an alarm the broker takes no publish. That has to show before anything is taken.
    if (reader.left > 0) await this.#router.publishMarker(lockName(this.#source));
    let page: readonly Taken[] = [];
    const nextPage = async (): Promise<boolean> => {
      const staying = page.filter(({ removed }) => !removed);
      page = [];
      await Promise.all(staying.map((taken) => this.#republish(taken)));
      page = await reader.next();
      return page.length > 0;
    };
    try {
      for (let toSkip = skip; await nextPage(); toSkip = Math.max(0, toSkip - page.length))
        yield page.slice(toSkip).map((taken) => this.#entryOf(taken));
    } finally {
      try {
        // The caller may have seen enough, but the order is only right again after the last one.
        while (page.length > 0) await nextPage();
      } finally {
        await reader.close();
      }
    }
  }

  async #republish(taken: Taken): Promise<void> {
    const { message } = taken;
    const wire = this.#wireMessageOf(message);
    const headers = wire.priority > 0 ? { ...wire.headers, [PRIORITY]: `${wire.priority}` } : wire.headers;
    await this.#router.move(this.#source, { ...wire, headers, priority: 0 }, isJob(message), message.properties);
    taken.removed = true;
  }

  #entryOf(taken: Taken): BrowsedMessage {
    const { message } = taken;
    return {
      message: this.#wireMessageOf(message),
      remove() {
        taken.removed = true;
      },
      move: async (replacement) => {
        await this.#router.move(this.#target, replacement, isJob(message), message.properties);
        taken.removed = true;
      },
    };
  }

  /** Nothing in it may differ from one look to the next, or a dead letter could not be chosen by what was shown. */
  #wireMessageOf(message: Message): WireMessage {
    const wire = toWireMessage(message, this.#target, isJob(message));
    const { [PRIORITY]: priority, ...headers } = wire.headers;
    const { messageId, timestamp = 0 } = message.properties;
    const id = messageId || idOfContent(message.content);
    return { ...wire, id, headers, priority: Number(priority) || wire.priority, enqueuedAt: timestamp * 1000 };
  }
}
