import type { GetMessage } from 'amqplib';
import type { CursorStep, QueueSpec } from '../../contract/index.ts';
import { ignore } from '../../support/async.ts';
import type { Connection } from './connection.ts';
import { lock } from './lock.ts';
import type { Outlet } from './outlet.ts';
import type { Settings } from './settings.ts';
import { declareQueue, hashedQueue, plainArguments } from './topology.ts';

/**
 * A cursor is the last message of a queue of its own, changed under a lock.
 *
 * The packet is confirmed before the new state, and that before the old state is acked. A process that dies in the
 * milliseconds between the first two leaves the step to be taken again, which publishes the same id twice.
 */
export async function advance(
  connection: Connection,
  outlet: Outlet,
  settings: Settings,
  { queue, cursor, step }: { queue: QueueSpec; cursor: string; step: CursorStep },
): Promise<void> {
  const name = hashedQueue(queue.name, 'cron', cursor);
  const unlock = await lock(connection, name, settings.enqueueTimeout);
  try {
    const channel = await connection.channel();
    try {
      await declareQueue(channel, name, plainArguments(settings.queueType));
      let last: GetMessage | undefined;
      for (let next = await channel.get(name); next; next = await channel.get(name)) last = next;
      const change = step(last?.content.toString());
      if (change?.packet) await outlet.publish(queue, [change.packet]);
      // Written again even if unchanged: a requeue is not confirmed, and the next reader could find nothing.
      const state = change?.state ?? last?.content.toString();
      if (state !== undefined) await outlet.note(name, state);
      if (last) channel.ack(last, true);
    } finally {
      await channel.close().catch(ignore);
    }
  } finally {
    await unlock();
  }
}
