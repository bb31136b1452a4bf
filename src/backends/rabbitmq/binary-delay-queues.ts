// Durable holds. A ladder is a series of quorum queues, its levels, with TTLs of 125 ms × 2^n. A message's routing key
// spells its delay in bits, lowest first. It enters at its highest bit, and waits in each level whose bit is 1.
//
//   q.hold.p10 ──▶ [q.hold.0.500] ──▶ q.hold.0.500 ──1──▶ [q.hold.0.250] ──▶ q.hold.0.250 ──1──▶ [q.hold.0.125]
//                                          └──────────0─────────────────────────────┘    and at last q.hold.0 ──▶ [q]
//
// Queues are in brackets, and the rest are exchanges. A queue expires only the message at its head, and from RabbitMQ
// 4.0 that is the one with the highest priority. So each priority that is in use has a ladder of its own.
import type { Channel } from 'amqplib';
import { codeOf } from '../../util/errors.ts';
import { type Connection, PRECONDITION_FAILED } from './connection.ts';
import type { DelayStrategy, Route } from './delay-strategy.ts';
import { AT_LEAST_ONCE, declareQueue } from './topology.ts';

const STEP_MS = 125;

/** A quorum queue tells at most 32 priorities apart, and treats all higher ones as the highest. */
const HIGHEST_PRIORITY = 31;

const entryName = (queue: string, priority: number): string => `${queue}.hold.p${priority}`;
const ladderName = (queue: string, number: number): string => `${queue}.hold.${number}`;
const levelName = (ladder: string, level: number): string => `${ladder}.${STEP_MS * 2 ** level}`;
const bitAt = (level: number, bit: 0 | 1): string => `${'*.'.repeat(level)}${bit}`;

/** Version 0.1.0 had one ladder for all priorities. Nothing enters it any more, but it may still hold jobs. */
const sharedLadderName = (queue: string): string => `${queue}.hold`;

/**
 * Finds the ladder of a priority, or takes the first free one. Ladders are numbered from 0 as they come into use,
 * because a client cannot list queues, and can only count up until a name is missing.
 */
async function claimLadder(connection: Connection, queue: string, priority: number): Promise<string> {
  // The broker refuses to declare an exchange again with another value for this argument. It has no other purpose.
  const owner = { alternateExchange: `${queue}.hold.priority-${priority}` };
  for (let number = 0; ; number++) {
    const ladder = ladderName(queue, number);
    try {
      await connection.control((channel) => channel.assertExchange(ladder, 'fanout', owner));
      return ladder;
    } catch (error) {
      if (codeOf(error) !== PRECONDITION_FAILED || number === HIGHEST_PRIORITY) throw error;
    }
  }
}

async function declareLevel(channel: Channel, entry: string, ladder: string, level: number): Promise<void> {
  const name = levelName(ladder, level);
  // What matches no lower level goes to the work queue. That is the usual way out. It also catches a message whose
  // level has been deleted, or whose routing key a policy has replaced, and the worker then holds that one again.
  await channel.assertExchange(name, 'topic', { alternateExchange: ladder });
  if (level > 0) {
    const below = levelName(ladder, level - 1);
    await channel.bindQueue(below, name, `${bitAt(level - 1, 1)}.#`);
    await channel.bindExchange(below, name, `${bitAt(level - 1, 0)}.#`);
  }
  await declareQueue(channel, name, {
    'x-queue-type': 'quorum',
    'x-message-ttl': STEP_MS * 2 ** level,
    'x-dead-letter-exchange': name,
    ...AT_LEAST_ONCE,
  });
  await channel.bindQueue(name, entry, bitAt(level, 1));
}

async function findLadders(connection: Connection, queue: string): Promise<string[]> {
  const ladders: string[] = [];
  while (await connection.hasExchange(ladderName(queue, ladders.length)))
    ladders.push(ladderName(queue, ladders.length));
  return ladders;
}

export class BinaryDelayQueues implements DelayStrategy {
  readonly step: number = STEP_MS;
  /** For each work queue, the levels that have been seen to exist. */
  readonly #levels = new Map<string, Set<string>>();

  route(queue: string, delay: number, priority: number): Route {
    const bits = [...Math.ceil(delay / STEP_MS).toString(2)].reverse();
    const owner = Math.min(priority, HIGHEST_PRIORITY);
    const entry = entryName(queue, owner);
    return {
      exchange: entry,
      routingKey: bits.join('.'),
      name: levelName(entry, bits.length - 1),
      declare: async (connection) => {
        const ladder = await claimLadder(connection, queue, owner);
        await connection.control(async (channel) => {
          await channel.bindQueue(queue, ladder, '');
          await channel.assertExchange(entry, 'topic');
          // From the bottom up, so that a level that exists always has a way down.
          for (let level = 0; level < bits.length; level++) {
            await declareLevel(channel, entry, ladder, level);
            this.#levelsOf(queue).add(levelName(ladder, level));
          }
        });
      },
    };
  }

  async count(connection: Connection, queue: string): Promise<number> {
    let held = 0;
    for (const ladder of [sharedLadderName(queue), ...(await findLadders(connection, queue))]) {
      // By its exchanges, which no policy deletes. From the top down, so that a job on its way is not missed.
      const levels: string[] = [];
      while (await connection.hasExchange(levelName(ladder, levels.length)))
        levels.push(levelName(ladder, levels.length));
      for (const level of levels.reverse()) {
        const found = await connection.check(level);
        if (found) this.#levelsOf(queue).add(level);
        held += found?.messageCount ?? 0;
      }
    }
    return held;
  }

  async rebind(connection: Connection, queue: string): Promise<void> {
    for (const ladder of await findLadders(connection, queue))
      await connection.control((channel) => channel.bindQueue(queue, ladder, ''));
    const sharedBottom = levelName(sharedLadderName(queue), 0);
    if (await connection.hasExchange(sharedBottom))
      await connection.control((channel) => channel.bindQueue(queue, sharedBottom, '0.#'));
  }

  async findDeleted(connection: Connection, queue: string): Promise<string[]> {
    const levels = this.#levelsOf(queue);
    const deleted: string[] = [];
    for (const level of levels) if (!(await connection.check(level)) && levels.delete(level)) deleted.push(level);
    return deleted;
  }

  #levelsOf(queue: string): Set<string> {
    const levels = this.#levels.get(queue) ?? new Set();
    this.#levels.set(queue, levels);
    return levels;
  }
}
