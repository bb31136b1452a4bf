import { setTimeout as sleep } from 'node:timers/promises';
import type { ConsumeMessage } from 'amqplib';
import type { Delivery } from '../../contract/index.ts';
import { ignore, pending, within } from '../../support/async.ts';
import { HoldfastError } from '../../support/errors.ts';
import { type Connection, closeConsuming } from './link.ts';
import type { Outlet } from './outlet.ts';
import { toPacket } from './properties.ts';

const PAGE = 250;

/** If nothing comes for this long, the rest has expired or been taken. */
const SILENCE = 2000;
const WAIT_FOR_OTHERS = 30_000;

/**
 * Goes through the messages that are in `source` at the call. `replace` moves one to `target`.
 *
 * AMQP can only look at a message by taking it. What is not settled stays unacked, and goes back in order when the
 * channel closes. Meanwhile it is hidden from other readers, so they take turns.
 */
export async function* browse(
  connection: Connection,
  outlet: Outlet,
  source: string,
  target: string,
): AsyncGenerator<Delivery[]> {
  let left = await countOnceFree(connection, source);
  if (left === 0) return;
  const channel = await connection.channel();
  const arrived: ConsumeMessage[] = [];
  const tags: string[] = [];
  let more = pending<boolean>();
  const receive = (message: ConsumeMessage | null): void => {
    if (message) arrived.push(message);
    more.resolve(message !== null);
  };

  const deliveryOf = (message: ConsumeMessage): Delivery => {
    const isJob = message.properties.headers?.['x-attempt'] !== undefined || message.properties.type !== undefined;
    return {
      packet: toPacket(message, target, isJob),
      finish: () => channel.ack(message),
      replace: (successor) =>
        outlet.move(target, successor, isJob, message.properties).then(() => channel.ack(message)),
      handBack: ignore,
    };
  };

  try {
    await channel.prefetch(PAGE);
    while (left > 0) {
      // A consumer stops at a page of unacked messages, so each further page takes a further consumer.
      if (arrived.length < Math.min(left, PAGE)) tags.push((await channel.consume(source, receive)).consumerTag);
      while (arrived.length < Math.min(left, PAGE)) {
        more = pending();
        if (!(await within(SILENCE, more.promise, () => false))) left = arrived.length;
      }
      const page = arrived.splice(0, Math.min(left, PAGE));
      left -= page.length;
      yield page.map(deliveryOf);
    }
    // A lost connection would otherwise pass for the end of the queue.
    await channel.checkQueue(source);
  } finally {
    await closeConsuming(channel, tags, source);
  }
}

async function countOnceFree(connection: Connection, queue: string): Promise<number> {
  for (
    const since = performance.now();
    performance.now() - since < WAIT_FOR_OTHERS;
    await sleep(20 + Math.random() * 60)
  ) {
    const found = await connection.check(queue);
    if (!found?.consumerCount) return found?.messageCount ?? 0;
  }
  throw new HoldfastError('unavailable', `${queue} cannot be read while another consumer has it`);
}
