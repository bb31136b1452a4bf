import type { Backend } from '../backend.ts';
import { ZmqBackend } from './backend.ts';
import { parseSettings, type ZmqOptions } from './settings.ts';

export type { BindOptions, ConnectOptions, ZmqOptions } from './settings.ts';

export interface Zmq extends Backend {
  /** The endpoint. Once the worker has started or `open()` has resolved, it has the port that the system chose. */
  readonly address: string;
  /** Where copies and dead letters wait. What is enqueued on it reaches the worker without passing the socket. */
  readonly store: Backend;
  /** Opens the sending socket ahead of the first enqueue, and resolves with its address. */
  open(): Promise<string>;
}

/** PUSH to PULL: each message goes to one worker. */
export function zmqQueue(options: ZmqOptions): Zmq {
  return new ZmqBackend(parseSettings('zmqQueue', 'queue', options));
}

/** PUB to SUB: each message goes to every subscription whose name is a prefix of its own. */
export function zmqFanout(options: ZmqOptions): Zmq {
  return new ZmqBackend(parseSettings('zmqFanout', 'fanout', options));
}

/** DEALER to ROUTER: `producer.request` gets the handler's reply. */
export function zmqRpc(options: ZmqOptions): Zmq {
  return new ZmqBackend(parseSettings('zmqRpc', 'rpc', options));
}
