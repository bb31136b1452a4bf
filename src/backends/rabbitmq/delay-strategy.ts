import { HoldfastError } from '../../util/errors.ts';
import type { Connection } from './connection.ts';
import { deadLetterTo, declareQueue, plainArguments } from './topology.ts';

/** Where to publish, and what must exist first. */
export interface Route {
  readonly exchange: string;
  readonly routingKey: string;
  /** Routes with the same name share a declare. */
  readonly name: string;
  /** How long after a declare a message may still land. Absent if the declare holds for good. */
  readonly lease?: number;
  declare(connection: Connection): Promise<unknown>;
}

/** A way to keep messages in the broker for a time. Each hold queue has one TTL, so none waits behind a longer one. */
export interface DelayStrategy {
  /** The longest that a delay is rounded up by. */
  readonly step: number;
  route(queue: string, delay: number, priority: number): Route;
  count(connection: Connection, queue: string): Promise<number | null>;
  /** Restores what the broker drops when the work queue is deleted. */
  rebind(connection: Connection, queue: string): Promise<void>;
  /** The hold queues that have been seen or declared, and have gone since the last call. */
  findDeleted(connection: Connection, queue: string): Promise<string[]>;
}

const MAX_EXPIRING_TTL = 2 ** 31 - 1;

/** One classic queue for each delay, which deletes itself. Only a declare renews it, and not a publish. */
export const expiring: DelayStrategy = {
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
      declare: (connection) => connection.control((channel) => declareQueue(channel, name, args)),
    };
  },

  count: async () => null,
  rebind: async () => {},
  findDeleted: async () => [],
};
