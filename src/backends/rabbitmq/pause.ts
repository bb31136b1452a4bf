// A queue is paused while `q.paused` holds a message, which workers can poll for cheaply. An operator's policy can
// expire that message or its queue, so an exchange of the same name, which no policy touches, stands beside it.
import type { Connection } from './connection.ts';
import type { Router } from './router.ts';
import { checkNotTaken, declareQueue, plainArguments } from './topology.ts';

const pauseName = (queue: string): string => `${queue}.paused`;

export function checkPauseName(connection: Connection, queue: string): Promise<void> {
  return checkNotTaken(connection, queue, pauseName(queue));
}

/** Declares the queue of the flag, and tells whether it holds the message. */
export async function hasPauseMessage(connection: Connection, queue: string): Promise<boolean> {
  return (
    (await connection.control((channel) => declareQueue(channel, pauseName(queue), plainArguments('classic')))) > 0
  );
}

export function hasPauseExchange(connection: Connection, queue: string): Promise<boolean> {
  return connection.hasExchange(pauseName(queue));
}

export async function isPaused(connection: Connection, queue: string): Promise<boolean> {
  if (!(await connection.check(pauseName(queue)))?.messageCount) return hasPauseExchange(connection, queue);
  await checkPauseName(connection, queue);
  return true;
}

export async function setPaused(connection: Connection, router: Router, queue: string, paused: boolean): Promise<void> {
  const name = pauseName(queue);
  await checkPauseName(connection, queue);
  // The exchange comes first both ways, because a worker asks for it when it sees the message come or go.
  await connection.control<unknown>((channel) =>
    paused ? channel.assertExchange(name, 'fanout') : channel.deleteExchange(name),
  );
  if ((await hasPauseMessage(connection, queue)) === paused) return;
  if (paused) await router.publishMarker(name);
  else await connection.control((channel) => channel.purgeQueue(name));
}
