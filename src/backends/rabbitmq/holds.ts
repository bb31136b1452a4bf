import type { Channel } from 'amqplib';
import { HoldfastError } from '../../support/errors.ts';
import type { Connection } from './connection.ts';
import { AT_LEAST_ONCE, deadLetterTo, declareQueue, plainArguments } from './topology.ts';

/** Where to publish, and what must exist first. */
export interface Route {
  readonly exchange: string;
  readonly routingKey: string;
  /** Routes with the same name share a declare. */
  readonly name: string;
  /** How long after a declare a message may still land. Absent if the declare holds for good. */
  readonly lease?: number;
  declare(channel: Channel): Promise<unknown>;
}

/** A way to keep messages in the broker for a time. Each hold queue has one TTL, so none waits behind a longer one. */
export interface Holds {
  /** The longest that a delay is rounded up by. */
  readonly step: number;
  route(queue: string, delay: number): Route;
  count(connection: Connection, queue: string): Promise<number | null>;
  /** Restores what the broker drops when the work queue is deleted. */
  rebind(connection: Connection, queue: string): Promise<void>;
}

const STEP = 125;
const levelName = (queue: string, level: number): string => `${queue}.hold.${STEP * 2 ** level}`;
const bitAt = (level: number, bit: 0 | 1): string => `${'*.'.repeat(level)}${bit}.#`;

async function declareLevel(channel: Channel, queue: string, level: number): Promise<void> {
  const name = levelName(queue, level);
  const below = levelName(queue, level - 1);
  const onward = level === 0 ? deadLetterTo(queue) : { 'x-dead-letter-exchange': below };
  await channel.assertExchange(name, 'topic', { durable: true });
  if (level === 0) await channel.bindQueue(queue, name, bitAt(0, 0));
  else await channel.bindExchange(below, name, bitAt(level, 0));
  await declareQueue(channel, name, {
    'x-queue-type': 'quorum',
    'x-message-ttl': STEP * 2 ** level,
    ...onward,
    ...AT_LEAST_ONCE,
  });
  await channel.bindQueue(name, name, bitAt(level, 1));
}

/**
 * A ladder of quorum queues with TTLs of 125 ms × 2^n, each behind a topic exchange. The routing key spells the delay
 * in bits, lowest first. A message enters at its highest bit and goes down: a 1 waits in that level's queue, and a 0
 * passes on. 32 levels reach ten years.
 */
export const ladder: Holds = {
  step: STEP,

  route(queue, delay) {
    const bits = [...Math.ceil(delay / STEP).toString(2)].reverse();
    const exchange = levelName(queue, bits.length - 1);
    return {
      exchange,
      routingKey: bits.join('.'),
      name: exchange,
      async declare(channel) {
        // From the bottom up, so that a level that exists always has a way down.
        for (let level = 0; level < bits.length; level++) await declareLevel(channel, queue, level);
      },
    };
  },

  async count(connection, queue) {
    let held = 0;
    for (let level = 0; ; level++) {
      const found = await connection.check(levelName(queue, level));
      if (!found) return held;
      held += found.messageCount;
    }
  },

  async rebind(connection, queue) {
    if (await connection.check(levelName(queue, 0)))
      await connection.control((channel) => declareLevel(channel, queue, 0));
  },
};

const MAX_EXPIRING_TTL = 2 ** 31 - 1;

/** One classic queue for each delay, which deletes itself. Only a declare renews it, and not a publish. */
export const expiring: Holds = {
  step: 0,

  route(queue, ttl) {
    if (ttl > MAX_EXPIRING_TTL) {
      throw new HoldfastError(
        'limit',
        `A delay of ${ttl} ms is too long for expiring holds, which reach about 24 days`,
      );
    }
    const name = `${queue}.deferred.${ttl}`;
    const args = { ...plainArguments('classic'), 'x-message-ttl': ttl, ...deadLetterTo(queue), 'x-expires': 2 * ttl };
    return {
      exchange: '',
      routingKey: name,
      name,
      lease: ttl,
      declare: (channel) => declareQueue(channel, name, args),
    };
  },

  count: async () => null,
  rebind: async () => {},
};
