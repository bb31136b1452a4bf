import type { ConsumeMessage } from 'amqplib';
import type { Delivery } from '../../contract/index.ts';
import { ignore, pending, within } from '../../support/async.ts';
import { sleep } from '../../support/timers.ts';
import { type Connection, closeConsuming } from './connection.ts';
import { lock } from './lock.ts';
import type { Outlet } from './outlet.ts';
import { toPacket } from './properties.ts';

const PAGE = 250;

/** If nothing comes for this long, the rest has expired or been taken. */
const SILENCE = 2000;
const WAIT_FOR_OTHERS = 120_000;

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
  if (!(await connection.check(source))) return;
  const unlock = await lock(connection, source, WAIT_FOR_OTHERS);
  try {
    const count = (await connection.check(source))?.messageCount ?? 0;
    if (count > 0) yield* pages(connection, outlet, source, target, count);
  } finally {
    await unlock();
  }
}

async function* pages(
  connection: Connection,
  outlet: Outlet,
  source: string,
  target: string,
  count: number,
): AsyncGenerator<Delivery[]> {
  let left = count;
  let staying = count;
  const channel = await connection.channel();
  const arrived: ConsumeMessage[] = [];
  const tags: string[] = [];
  let more = pending<boolean>();
  const receive = (message: ConsumeMessage | null): void => {
    if (message) arrived.push(message);
    more.resolve(message !== null);
  };

  const ack = (message: ConsumeMessage): void => {
    channel.ack(message);
    staying--;
  };

  const deliveryOf = (message: ConsumeMessage): Delivery => {
    const isJob = message.properties.headers?.['x-attempt'] !== undefined || message.properties.type !== undefined;
    return {
      packet: toPacket(message, target, isJob),
      finish: () => ack(message),
      replace: (successor) => outlet.move(target, successor, isJob, message.properties).then(() => ack(message)),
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
    // The broker requeues in its own time, and the next reader must find them all.
    for (let looks = 0; looks < 100 && ((await connection.check(source))?.messageCount ?? staying) < staying; looks++)
      await sleep(10);
  }
}
