import { performance } from 'node:perf_hooks';
import type { MessageProperties } from 'amqplib';
import type { QueueSpec } from '../../definitions/queue.ts';
import type { WireMessage } from '../../formats/wire.ts';
import { bytesOf } from '../../util/body.ts';
import { BinaryDelayQueues } from './binary-delay-queues.ts';
import type { ConnectionManager } from './connection-manager.ts';
import { type DelayStrategy, expiring, type Route } from './delay-strategy.ts';
import type { OutgoingMessage } from './outgoing-message.ts';
import { toOptions } from './properties.ts';
import { Publisher } from './publisher.ts';
import type { Settings } from './settings.ts';
import { deadQueue, declareAll } from './topology.ts';

/** A route to one queue through the default exchange. Without `declare`, the queue must exist. */
function direct(queue: string, declare?: Route['declare']): Route {
  return {
    exchange: '',
    routingKey: queue,
    name: declare ? queue : `${queue} (as it is)`,
    declare: declare ?? (async () => {}),
  };
}

/** Everything that goes out: it finds the route for each message, and hands it to the publisher. */
export class Router {
  readonly holds: DelayStrategy;
  readonly #settings: Settings;
  readonly #publisher: Publisher;
  readonly #routes = new WeakMap<QueueSpec, { work: Route; dead: Route }>();

  constructor(connections: ConnectionManager, settings: Settings) {
    this.holds = settings.holds === 'durable' ? new BinaryDelayQueues() : expiring;
    this.#settings = settings;
    this.#publisher = new Publisher(connections, settings.enqueueTimeout);
  }

  publish(
    queue: QueueSpec,
    outgoing: readonly WireMessage[],
    signal?: AbortSignal,
    original?: MessageProperties,
  ): Promise<undefined> {
    // From here on a delay runs on the steady clock, since the publish may have to wait for the broker.
    const clockOffset = Date.now() - performance.now();
    const messages = outgoing.map(
      (wire): OutgoingMessage => ({
        route: () => this.#route(queue, wire, clockOffset),
        encode: () => ({
          content: bytesOf(wire.body),
          options: toOptions(wire, queue.format === 'job', queue.contentType, original),
        }),
      }),
    );
    return this.#publisher.publish(messages, signal);
  }

  /** Moves a message to a queue that exists, whatever its arguments are. */
  move(queue: string, wire: WireMessage, isJob: boolean, original: MessageProperties): Promise<undefined> {
    const encode: OutgoingMessage['encode'] = () => ({
      content: bytesOf(wire.body),
      options: toOptions(wire, isJob, undefined, original),
    });
    return this.#publisher.publish([{ route: () => direct(queue), encode }]);
  }

  /** Stores a few bytes of holdfast's own bookkeeping in a queue that exists. */
  publishMarker(queue: string, text = ''): Promise<undefined> {
    const encode: OutgoingMessage['encode'] = () => ({
      content: Buffer.from(text),
      options: { mandatory: true, persistent: true },
    });
    return this.#publisher.publish([{ route: () => direct(queue), encode }]);
  }

  close(): Promise<void> {
    return this.#publisher.close();
  }

  #route(queue: QueueSpec, { kind, dueAt, enqueuedAt, priority }: WireMessage, clockOffset: number): Route {
    let routes = this.#routes.get(queue);
    if (!routes) {
      const declare: Route['declare'] = (connection) => declareAll(connection, queue, this.#settings);
      routes = { work: direct(queue.name, declare), dead: direct(deadQueue(queue.name), declare) };
      this.#routes.set(queue, routes);
    }
    if (kind === 'dead') return routes.dead;
    const delay = dueAt === enqueuedAt ? 0 : Math.round(dueAt - clockOffset - performance.now());
    const { work } = routes;
    if (delay <= 0) return work;
    const granularity = kind === 'deferral' ? this.#settings.deferGranularity : this.#settings.retryGranularity;
    const hold = this.holds.route(queue.name, Math.ceil(delay / granularity) * granularity, priority);
    // `mandatory` says nothing of the hop out of a hold, so the work queue is declared with it.
    return { ...hold, declare: (connection) => work.declare(connection).then(() => hold.declare(connection)) };
  }
}
