import type { Channel, ConsumeMessage } from 'amqplib';
import { withResolvers, withTimeout } from '../../util/async.ts';
import { HoldfastError } from '../../util/errors.ts';
import { type Connection, closeConsuming } from './connection.ts';

export const PAGE_SIZE = 250;

/** If nothing comes for this long, the rest may have expired or been taken. */
const IDLE_TIMEOUT_MS = 2000;

/**
 * For each ack, the broker searches all the older messages that the channel has not acked. So once this many have been
 * left on a channel, the next page comes on a new one. A very long queue leaves more, to stay within `MAX_CHANNELS`.
 */
const LEFT_PER_CHANNEL = 500;
const MAX_CHANNELS = 100;

/** A message that has been taken from its queue. It goes back unless it is marked as `removed`. */
export interface Taken {
  readonly message: ConsumeMessage;
  removed: boolean;
}

/** Takes a given number of messages from the head of a queue, a page at a time, and never one more. */
export class PageReader {
  /** How many have not been taken yet. */
  left: number;
  /** How many of the earlier pages' messages are to go back. */
  unacked = 0;
  /** Acks have been sent, and the broker has not answered anything since. */
  acksInDoubt = false;
  readonly #connection: Connection;
  readonly #queue: string;
  readonly #leftPerChannel: number;
  readonly #channels: Channel[] = [];
  #unackedOnChannel = 0;
  #page: Taken[] = [];

  constructor(connection: Connection, queue: string, count: number) {
    this.#connection = connection;
    this.#queue = queue;
    this.left = count;
    this.#leftPerChannel = Math.max(LEFT_PER_CHANNEL, count / MAX_CHANNELS);
  }

  /** Acks what was removed from the last page, and gives the next. That is empty at the end. */
  async next(): Promise<readonly Taken[]> {
    await this.#ackPage();
    const size = Math.min(this.left, PAGE_SIZE);
    if (size === 0) return [];
    if (this.#channels.length === 0 || this.#unackedOnChannel >= this.#leftPerChannel) {
      this.#unackedOnChannel = 0;
      this.#channels.push(await this.#connection.channel());
    }
    const messages = await this.#take(this.#channels.at(-1) as Channel, size);
    this.left = messages.length < size ? 0 : this.left - size;
    this.#page = messages.map((message) => ({ message, removed: false }));
    return this.#page;
  }

  /** Puts back what has not been removed. */
  async close(): Promise<void> {
    try {
      await this.#ackPage();
    } finally {
      for (const channel of this.#channels) await closeConsuming(channel, [], this.#queue);
    }
    await this.#connection.untilLength(this.#queue, this.unacked);
  }

  async #ackPage(): Promise<void> {
    const channel = this.#channels.at(-1);
    const removed = this.#page.filter((taken) => taken.removed);
    this.unacked += this.#page.length - removed.length;
    this.#unackedOnChannel += this.#page.length - removed.length;
    this.#page = [];
    const last = removed.at(-1);
    if (!channel || !last) return;
    this.acksInDoubt = true;
    // The broker holds back a burst of acks for a quorum queue, and forgets them if the channel closes. One is safe.
    if (this.#unackedOnChannel === 0) channel.ack(last.message, true);
    else for (const { message } of removed) channel.ack(message);
    await channel.checkQueue(this.#queue);
    this.acksInDoubt = false;
  }

  /** A consumer stops at its prefetch. It is cancelled before the first ack, which would let it have more. */
  async #take(channel: Channel, size: number): Promise<ConsumeMessage[]> {
    const messages: ConsumeMessage[] = [];
    const full = withResolvers<true>();
    await channel.prefetch(size);
    const { consumerTag } = await channel.consume(this.#queue, (message) => {
      if (!message || messages.push(message) === size) full.resolve(true);
    });
    for (let before = -1; messages.length > before; ) {
      before = messages.length;
      if (await withTimeout(IDLE_TIMEOUT_MS, full.promise, () => false)) break;
    }
    await channel.cancel(consumerTag);
    if (messages.length === 0 && (await this.#connection.check(this.#queue))?.messageCount)
      throw new HoldfastError('unavailable', `RabbitMQ has stopped delivering from ${this.#queue}`);
    return messages;
  }
}
