// Copies and dead letters that are bound for another queue. Until they can go, they wait in their own queue
// with a header that says where to, so they are as durable as any other held packet.
import { type Backend, bytesOf, type Outgoing, type Packet, type QueueSpec, without } from '../contract/index.ts';
import { type QueueRef, queueOf } from '../definitions/definition.ts';
import { MAX_LIMITS } from '../definitions/limits.ts';
import { countersOf, withQueue } from '../formats/envelope.ts';
import { ownHeaders, readHeaders } from '../formats/headers.ts';
import { formats } from '../formats/index.ts';
import { readAny } from '../formats/job-info.ts';
import { errorMessage, HoldfastError } from '../util/errors.ts';
import { identifier, parseValue, record } from '../util/options.ts';
import type { ActiveJob } from './active-job.ts';
import type { Handler } from './handler.ts';

const FORWARD = 'x-holdfast-forward';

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

export function withDestination({ slot, handler, queue }: Destination, packet: Outgoing): Outgoing {
  const mark = new URLSearchParams({ slot, handler: handler.definition.name, queue: queue.name });
  return { ...packet, headers: { ...packet.headers, [FORWARD]: mark.toString() } };
}

/** The packet as its destination is to get it: ready now, and a job with that queue's name in its envelope. */
export function addressedTo({ backend, queue }: Destination, packet: Outgoing): Outgoing {
  const priority = Math.min(packet.priority, queue.maxPriority);
  const ready = { ...packet, priority, dueAt: backend.clock?.now() ?? Date.now() };
  if (queue.format === 'message') return { ...ready, name: queue.name };
  const { format, reading } = readAny(packet, undefined);
  return format === formats.job
    ? { ...ready, body: withQueue(packet.body, queue.name), counters: countersOf(reading) }
    : ready;
}

export function hasDestination(packet: Packet): boolean {
  return packet.headers[FORWARD] !== undefined;
}

/** Takes the mark off. There is no destination if the handler has lost that slot since the packet was marked. */
export function readDestination(
  marked: Packet,
  handlers: ReadonlyMap<string, Handler>,
  source: Backend,
): { packet: Outgoing; dead: boolean; destination: Destination | undefined } {
  const mark = new URLSearchParams(marked.headers[FORWARD]);
  const dead = mark.get('slot') === 'deadLetter';
  const handler = handlers.get(mark.get('handler') ?? '');
  // Only a transform can choose a queue, so without one the header is not trusted with that.
  const name = !dead && handler?.outRetry?.transform ? identifier.read(mark.get('queue'), '') : undefined;
  const destination = handler && destinationOf(handler, dead ? 'deadLetter' : 'outRetry', source, name);
  return { packet: { ...marked, headers: without(marked.headers, [FORWARD]) }, dead, destination };
}

/** Runs the slot's transform on a retry's copy, and marks the copy if it is to leave its queue. */
export function throughRetrySlot(
  task: ActiveJob,
  copy: Outgoing,
  source: Backend,
  headerBytes: number,
  transform = true,
): Outgoing {
  const { handler, reading, delivery } = task;
  let destination = destinationOf(handler, 'outRetry', source);
  if (!destination) return copy;
  const { kind, queue } = handler.definition;
  // A fan-out subscription gets messages of many names, and a copy keeps its own unless the slot gives another.
  let name = kind === 'message' && handler.outRetry?.to ? destination.queue.name : reading.name;

  if (transform && handler.outRetry?.transform) {
    const draft = { name, headers: { ...copy.headers } };
    const { id, attempt } = reading;
    const { packet } = delivery;
    const retried = {
      id,
      name: reading.name,
      queue: queue.name,
      attempt,
      headers: { ...packet.headers },
      body: Buffer.from(bytesOf(packet.body)),
    };
    const edited = handler.outRetry.transform(draft, retried);
    const result = typeof edited === 'object' && edited !== null ? edited : draft;
    name = parseValue("The copy's name", result.name, identifier);
    const headers = readHeaders(parseValue("The copy's headers", result.headers, record), headerBytes);
    // The counters are not the transform's to change. Without them a message would be retried for ever.
    copy = { ...copy, headers: { ...headers, ...ownHeaders(copy.headers) } };
  }

  if (kind === 'job' && name !== reading.name) {
    const counted = formats.job.read(copy, MAX_LIMITS);
    copy = formats.job.copy(copy, counted, { ...counted, name }, copy.dueAt);
  }
  if (kind === 'message') destination = { ...destination, queue: { ...destination.queue, name } };
  const stays =
    destination.backend === source && destination.queue.name === (kind === 'job' ? queue.name : reading.name);
  return stays ? copy : withDestination(destination, copy);
}

/** Refuses a destination that cannot take anything, and dead letters that would come back to their own queue. */
export async function checkDestinations(handler: Handler, source: Backend): Promise<void> {
  const own = handler.definition.queue.name;
  for (const slot of ['outRetry', 'deadLetter'] as const) {
    const destination = destinationOf(handler, slot, source);
    if (!destination) continue;
    const { backend, queue } = destination;
    const where = `The ${slot} of ${handler.definition.name} cannot be ${queue.name} on ${backend.address}`;
    const reached = source.route ? source.route(queue.name) : queue.name;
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
