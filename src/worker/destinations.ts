// Where a handler's `outRetry` and `deadLetter` options send jobs.
import type { Backend } from '../backends/backend.ts';
import { type QueueRef, queueOf } from '../definitions/definition.ts';
import type { QueueSpec } from '../definitions/queue.ts';
import { errorMessage, HoldfastError } from '../util/errors.ts';
import type { Handler } from './handler.ts';

export interface Destination {
  readonly slot: 'outRetry' | 'deadLetter';
  readonly handler: Handler;
  readonly backend: Backend;
  readonly queue: QueueSpec;
}

/** Where a handler's slot leads, if the handler sets it. `name` overrides the queue's name. */
export function destinationOf(
  handler: Handler,
  slot: Destination['slot'],
  source: Backend,
  name?: string,
): Destination | undefined {
  const given: { backend?: Backend; to?: QueueRef } | 'drop' | undefined = handler[slot];
  if (typeof given !== 'object') return undefined;
  const own = handler.definition.queue;
  const to = queueOf(given.to ?? own);
  let queue: QueueSpec = typeof to === 'string' ? { ...own, name: to, messageTtl: undefined } : to;
  if (name !== undefined && name !== queue.name) queue = { ...queue, name };
  return { slot, handler, backend: given.backend ?? source, queue };
}

/** Refuses a destination that cannot take anything, and dead letters that would come back to their own queue. */
export async function checkDestinations(handler: Handler, source: Backend): Promise<void> {
  const own = handler.definition.queue.name;
  for (const slot of ['outRetry', 'deadLetter'] as const) {
    const destination = destinationOf(handler, slot, source);
    if (!destination) continue;
    const { backend, queue } = destination;
    const where = `The ${slot} of ${handler.definition.name} cannot be ${queue.name} on ${backend.address}`;
    const reached = source.routing ? source.routing.queueFor(queue.name) : queue.name;
    if (slot === 'deadLetter' && backend.address === source.address && reached === own) {
      throw new HoldfastError(
        'invalid-option',
        `${where}: its dead letters would feed back into the subscription ${own}`,
      );
    }
    if (backend === source && queue.name === own) continue;
    await backend.declare(queue).catch((cause: unknown) => {
      throw new HoldfastError(
        cause instanceof HoldfastError ? cause.code : 'unavailable',
        `${where}: ${errorMessage(cause)}`,
        { cause },
      );
    });
  }
}
