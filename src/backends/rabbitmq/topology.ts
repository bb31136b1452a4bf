// The queues that stand behind one work queue, and their arguments.
import { createHash } from 'node:crypto';
import type { Channel } from 'amqplib';
import type { QueueSpec } from '../../definitions/queue.ts';
import { codeOf, errorMessage, HoldfastError } from '../../util/errors.ts';
import { type Connection, PRECONDITION_FAILED } from './connection.ts';
import type { Settings } from './settings.ts';

type Arguments = Record<string, string | number>;

/** A name may have 255 bytes, and the longest suffix is that of a schedule's lock. */
const MAX_NAME_BYTES = 255 - '.cron.0123456789abcdef.lock'.length;

/** Every version takes this number, while only 4.x takes -1 for "none". */
const NO_DELIVERY_LIMIT = 2 ** 31 - 1;

export const deadQueue = (queue: string): string => `${queue}.dead`;

/** The names that holdfast makes from the name of a work queue, which is the first group. */
const INNER_NAME = /^(.+)\.(dead|paused|lock|migrating|hold(\.\d+)+|deferred\.\d+|(cron|runs)\.[\da-f]{16})$/;

/** For a queue that belongs to something with a name of any length. */
export function hashedQueue(queue: string, kind: 'cron' | 'runs', owner: string | Uint8Array): string {
  return `${queue}.${kind}.${createHash('sha256').update(owner).digest('hex').slice(0, 16)}`;
}

function checkName(name: string): void {
  if (Buffer.byteLength(name) <= MAX_NAME_BYTES) return;
  const rule = `RabbitMQ allows 255 bytes with holdfast's suffixes, so at most ${MAX_NAME_BYTES} without them`;
  throw new HoldfastError('invalid-option', `The queue name ${name} is too long: ${rule}`);
}

/** The type is always named, because a virtual host's default may be quorum. */
export function plainArguments(queueType: Settings['queueType']): Arguments {
  return queueType === 'quorum'
    ? { 'x-queue-type': 'quorum', 'x-delivery-limit': NO_DELIVERY_LIMIT }
    : { 'x-queue-type': 'classic' };
}

/** Without both of these, a quorum queue dead-letters at most once. */
export const AT_LEAST_ONCE: Arguments = { 'x-dead-letter-strategy': 'at-least-once', 'x-overflow': 'reject-publish' };

export function deadLetterTo(queue: string): Arguments {
  return { 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': queue };
}

function workArguments({ name, maxPriority, messageTtl }: QueueSpec, { queueType }: Settings): Arguments {
  const args = plainArguments(queueType);
  if (queueType === 'classic' && maxPriority > 0) args['x-max-priority'] = maxPriority;
  if (messageTtl !== undefined) return { ...args, 'x-message-ttl': messageTtl };
  // A policy can lower the delivery limit. What reaches it is then kept as a dead letter.
  return queueType === 'quorum' ? { ...args, ...deadLetterTo(deadQueue(name)), ...AT_LEAST_ONCE } : args;
}

export async function declareQueue(
  channel: Channel,
  name: string,
  args: Arguments,
  advice = 'Delete it once it is empty',
): Promise<number> {
  try {
    return (await channel.assertQueue(name, { durable: true, arguments: args })).messageCount;
  } catch (cause) {
    const [, argument, detail] =
      /inequivalent arg '(.+?)' for queue .*?: (received .*?)"?$/.exec(errorMessage(cause)) ?? [];
    if (codeOf(cause) !== PRECONDITION_FAILED || !argument) throw cause;
    throw new Mismatch(
      name,
      argument,
      `The queue ${name} exists with another ${argument} (RabbitMQ ${detail}). ${advice}`,
    );
  }
}

/** A queue exists with other arguments, which RabbitMQ cannot change. */
export class Mismatch extends HoldfastError {
  readonly queue: string;
  readonly argument: string;

  constructor(queue: string, argument: string, message: string) {
    super('storage', message);
    this.queue = queue;
    this.argument = argument;
  }
}

const MISMATCH_ADVICE =
  'Either recreate it with its jobs kept (holdfast migrate, or admin.migrate), or define it as it is: ' +
  'maxPriority: 0 for a queue without priorities, and the same messageTtl and queueType';

export async function declareWork(channel: Channel, queue: QueueSpec, settings: Settings): Promise<void> {
  checkName(queue.name);
  await declareQueue(channel, queue.name, workArguments(queue, settings), MISMATCH_ADVICE);
}

export async function declareDead(channel: Channel, queue: string, { queueType }: Settings): Promise<void> {
  await declareQueue(channel, deadQueue(queue), plainArguments(queueType), MISMATCH_ADVICE);
}

export async function declareAll(connection: Connection, queue: QueueSpec, settings: Settings): Promise<void> {
  await checkNotInner(connection, queue.name);
  await connection.control(async (channel) => {
    await declareWork(channel, queue, settings);
    await declareDead(channel, queue.name, settings);
  });
}

/** A queue with such a name that is in use already may stay, for as long as there is nothing for it to collide with. */
async function checkNotInner(connection: Connection, name: string): Promise<void> {
  const owner = INNER_NAME.exec(name)?.[1];
  if (owner === undefined || ((await connection.check(name)) && !(await connection.check(owner)))) return;
  const problem = `On RabbitMQ, holdfast keeps the name ${name} for the inner workings of a queue named ${owner}`;
  throw new HoldfastError('invalid-option', `${problem}. Give this queue a name with another ending`);
}

/** Refuses `queue` if one of its inner names belongs to a work queue, which is known by having a dead queue. */
export async function checkNotTaken(connection: Connection, queue: string, inner: string): Promise<void> {
  if (!(await connection.check(deadQueue(inner)))) return;
  const problem = `On RabbitMQ, ${queue} needs the name ${inner} for its inner workings, but that is a queue of jobs`;
  throw new HoldfastError('invalid-option', `${problem}. Rename one of the two`);
}

/** A client can learn a queue's type only by declaring it. */
export async function isQuorumQueue(
  connection: Connection,
  name: string,
  guess: Settings['queueType'],
): Promise<boolean> {
  try {
    await connection.control((channel) => declareQueue(channel, name, plainArguments(guess)));
    return guess === 'quorum';
  } catch (error) {
    if (!(error instanceof Mismatch)) throw error;
    if (guess === 'quorum') return isQuorumQueue(connection, name, 'classic');
    // Only a quorum queue has a delivery limit.
    return error.argument === 'x-delivery-limit' || error.message.includes("'quorum'");
  }
}
