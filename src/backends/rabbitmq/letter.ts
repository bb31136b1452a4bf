// What the publisher keeps of a message, from the call until its confirm.

import { performance } from 'node:perf_hooks';
import type { Options } from 'amqplib';
import { type Pending, pending } from '../../support/async.ts';
import { Listed } from '../../support/roster.ts';
import type { Route } from './holds.ts';

/** One message to send. Both parts are made at the last moment, so a wait does not lengthen a delay or cost memory. */
export interface Letter {
  route(): Route;
  encode(): { content: Buffer; options: Options.Publish };
}

/** One call to `publish`. */
export class Call extends Listed {
  readonly done: Pending<undefined> = pending();
  readonly since: number = performance.now();
  readonly signal: AbortSignal | undefined;
  /** How many of its letters are not confirmed yet. */
  left: number;

  constructor(letters: number, signal: AbortSignal | undefined) {
    super();
    this.left = letters;
    this.signal = signal;
  }
}

export interface Send {
  readonly letter: Letter;
  readonly call: Call;
  refusals: number;
}

/** One try at a send, on one channel. */
export class Flight extends Listed {
  readonly send: Send;
  readonly route: Route;
  readonly declaredAt: number;
  readonly id: string | undefined;
  readonly bytes: number;
  returned = false;

  constructor(send: Send, route: Route, declaredAt: number, id: string | undefined, bytes: number) {
    super();
    this.send = send;
    this.route = route;
    this.declaredAt = declaredAt;
    this.id = id;
    this.bytes = bytes;
  }
}
