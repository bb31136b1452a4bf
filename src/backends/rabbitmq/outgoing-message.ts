// What the publisher keeps of a message, from the call until its confirm.

import { performance } from 'node:perf_hooks';
import type { Options } from 'amqplib';
import { type Resolvers, withResolvers } from '../../util/async.ts';
import type { Route } from './delay-strategy.ts';

/** One message to send. Both parts are made at the last moment, so a wait does not lengthen a delay or cost memory. */
export interface OutgoingMessage {
  route(): Route;
  encode(): { content: Buffer; options: Options.Publish };
}

/** One call to `publish`. */
export class PublishRequest {
  readonly done: Resolvers<undefined> = withResolvers();
  readonly since: number = performance.now();
  readonly signal: AbortSignal | undefined;
  /** How many of its messages are not confirmed yet. */
  left: number;

  constructor(messages: number, signal: AbortSignal | undefined) {
    this.left = messages;
    this.signal = signal;
  }
}

export interface QueuedMessage {
  readonly message: OutgoingMessage;
  readonly request: PublishRequest;
  rejections: number;
}

/** One try at sending a message, on one channel. */
export class UnconfirmedPublish {
  readonly queued: QueuedMessage;
  readonly route: Route;
  readonly declaredAt: number;
  readonly id: string | undefined;
  readonly bytes: number;
  returned = false;

  constructor(queued: QueuedMessage, route: Route, declaredAt: number, id: string | undefined, bytes: number) {
    this.queued = queued;
    this.route = route;
    this.declaredAt = declaredAt;
    this.id = id;
    this.bytes = bytes;
  }
}
