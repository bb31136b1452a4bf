import { noop } from '../../util/async.ts';
import { codeOf, HoldfastError } from '../../util/errors.ts';
import { sleep } from '../../util/timers.ts';
import { type Connection, RESOURCE_LOCKED } from './connection.ts';

export const lockName = (queue: string): string => `${queue}.lock`;

/** The broker lets a connection declare its own exclusive queue twice, so those are remembered here. */
const held = new WeakMap<Connection, Set<string>>();

/**
 * A lock across the cluster: an exclusive queue, which the broker deletes when its connection ends.
 * Resolves with a function that releases it, or with nothing if it is taken.
 */
export async function tryLock(connection: Connection, queue: string): Promise<(() => Promise<void>) | undefined> {
  const name = lockName(queue);
  const mine = held.get(connection) ?? new Set();
  if (mine.has(name)) return undefined;
  held.set(connection, mine.add(name));
  try {
    await connection.control((channel) =>
      channel.assertQueue(name, { exclusive: true, durable: false, arguments: { 'x-queue-type': 'classic' } }),
    );
  } catch (error) {
    mine.delete(name);
    if (codeOf(error) === RESOURCE_LOCKED) return undefined;
    throw error;
  }
  return async () => {
    await connection.control((channel) => channel.deleteQueue(name)).catch(noop);
    mine.delete(name);
  };
}

/** Waits its turn for the lock, for up to `timeoutMs` milliseconds. */
export async function lock(connection: Connection, queue: string, timeoutMs: number): Promise<() => Promise<void>> {
  for (let waited = 0, pause = 10; waited < timeoutMs; waited += pause, pause = Math.min(pause * 2, 500)) {
    const unlock = await tryLock(connection, queue);
    if (unlock) return unlock;
    await sleep(pause * (0.5 + Math.random()));
  }
  throw new HoldfastError('unavailable', `Another client has kept ${queue} to itself for ${timeoutMs} ms`);
}
