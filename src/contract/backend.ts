import type { Clock } from '../util/clock.ts';
import type { Outgoing, Packet } from './packet.ts';

/** What a backend knows about a queue. */
export interface QueueSpec {
  readonly name: string;
  /** 0 means that the queue has no priorities. */
  readonly maxPriority: number;
  /** A packet that has been due for longer is discarded: by the worker, unless the backend has `expiry`. */
  readonly messageTtl: number | undefined;
  readonly format: 'job' | 'message';
  readonly contentType: string;
}

/** A packet that has been taken out of a queue. It is settled once, in one of three ways. */
export interface Delivery {
  readonly packet: Packet;
  /** Removes the packet. */
  finish(): void;
  /**
   * Stores a successor in the same queue, and lets the packet go only once that is durable.
   * After a rejection the delivery is still unsettled. If it has passed to another worker, nothing changes.
   * The codes `limit`, `invalid-option` and `unsupported` mean that this successor can never be stored.
   */
  replace(successor: Outgoing): Promise<void>;
  /** Puts the packet back as it was. */
  handBack(): void;
  /** Present if an earlier holder may have died with this packet. */
  readonly suspect?: Suspect | undefined;
  /** Present if the backend already knows that no handler can take this packet. */
  readonly fault?: { readonly cause: 'decode' | 'no-handler'; readonly reason: string } | undefined;
  /** Present if the sender waits for an answer. */
  readonly answer?: ((answer: Reply) => void) | undefined;
}

/** A durable tally of the runs of the application's code that never ended. Settling the delivery clears it. */
export interface Suspect {
  unfinishedRuns(): Promise<number>;
  /** Adds one. Resolves when that, and every earlier settlement, has been stored. */
  beginRun(): Promise<void>;
  /** Takes one off again. */
  endRun(): Promise<void>;
}

export type Reply = { readonly body: Packet['body'] } | { readonly error: string };

/** The worker's side of one queue. */
export interface Consumer {
  readonly queue: QueueSpec;
  /** Deliver to one such consumer at a time, across all processes. The others stand by. */
  readonly exclusive: boolean;
  /** Its jobs have keys, so those that it hands back must come again before any later one. */
  readonly ordered: boolean;
  /** How many deliveries it wants in hand. This changes with the load, and is 0 while it is paused. */
  readonly window: number;
  /** What to use in place of `window`, other than 0, where the backend lacks `followsWindow`. */
  readonly fixedWindow: number;
  /** How many it has in hand. Deliver while this is below `window`. */
  readonly inHand: number;
  deliver(deliveries: readonly Delivery[]): void;
  /** The admin has paused or resumed the queue. Tell this before the first delivery, and as often as you like. */
  setPaused(paused: boolean): void;
  /** The deliveries made so far have gone back to the queue, as after a lost connection. */
  revoke(): void;
  /** Tells of a fault that the backend is recovering from by itself. */
  report(error: Error): void;
}

export interface Subscription {
  /** The consumer's `window` or `inHand` has changed. Called for every job, so it must be cheap. */
  refresh(): void;
  /** Stops delivering, and resolves when the settlements made so far are stored. */
  close(): Promise<void>;
}

export interface Counts {
  readonly ready: number;
  /** Taken by a worker. `null` on RabbitMQ, which does not tell a client. */
  readonly running: number | null;
  /** Waiting for a time. `null` with RabbitMQ's expiring holds, which a client cannot list. */
  readonly held: number | null;
  readonly dead: number;
}

/**
 * Given a cursor's stored state, says what to store instead and what to publish with it, or nothing.
 * An undefined `state` deletes the cursor. It may be called more than once, and only its last result counts.
 */
export type ScheduleStep = (
  state: string | undefined,
) => { state: string | undefined; packet?: Outgoing | undefined } | undefined;

/** A dead letter that is being looked at. Each call resolves with false if someone else has taken it meanwhile. */
export interface DeadEntry {
  readonly packet: Packet;
  remove(): Promise<boolean>;
  /** Stores `job` in the queue, and then removes the dead letter. */
  redrive(job: Outgoing): Promise<boolean>;
}

export interface Capabilities {
  /** It honours `Outgoing.unique`. */
  readonly unique: boolean;
  /** It honours `Consumer.exclusive`. */
  readonly exclusive: boolean;
  /** It follows `Consumer.window` as that changes, so a surplus that is handed back stays away. */
  readonly followsWindow: boolean;
  /** It applies a queue's `messageTtl` itself. */
  readonly expiry: boolean;
  /** How many milliseconds after its time a deferral may take to be back in its queue. */
  readonly lateness: number;
}

/** Stores and delivers packets, and knows no policy. An optional method that is absent is refused by the core. */
export interface Backend {
  /** For errors and telemetry: 'sqlite', 'rabbitmq' and so on. */
  readonly name: string;
  /** Equal for two backends that reach the same queues. Holds no credentials. */
  readonly address: string;
  readonly capabilities: Capabilities;
  /** False while a lost connection is being restored. */
  readonly connected?: boolean;
  readonly clock?: Clock;

  /** Makes a queue ready to be published to, or rejects with the reason why it cannot be. */
  declare(queue: QueueSpec): Promise<void>;
  /**
   * Declares the queue if need be, and resolves when every packet is durable. Where packets have `unique`,
   * it resolves with the id under which each one is stored. After an abort, what has not been sent is left out.
   */
  publish(queue: QueueSpec, packets: readonly Outgoing[], signal?: AbortSignal): Promise<readonly string[] | undefined>;
  /** Returns one subscription for each consumer, in order. */
  consume(consumers: readonly Consumer[]): Promise<Subscription[]>;
  /** Finishes the writes under way and releases everything. Unsettled deliveries go back to their queues. */
  close(): Promise<void>;

  /** Like every call that only looks, this creates nothing. */
  counts(queue: string): Promise<Counts>;
  /** The dead letters present at the call, oldest first, in pages. Those left alone stay where they are. */
  browseDead(queue: string): AsyncIterable<readonly DeadEntry[]>;
  hasQueue(queue: string): Promise<boolean>;
  isPaused(queue: string): Promise<boolean>;
  /** Stores the flag, and sees that every consumer hears of it. */
  setPaused(queue: string, paused: boolean): Promise<void>;

  listQueues?(): Promise<string[]>;
  /** Soonest first. */
  listHeld?(queue: string, limit: number): Promise<Packet[]>;
  /** Removes a ready or held packet, and tells whether there was one. */
  cancel?(queue: string, id: string): Promise<boolean>;
  /** Makes a held packet ready, and tells whether there was one. */
  release?(queue: string, id: string): Promise<boolean>;
  /** Runs `step` on a named durable cursor, and applies its result. All of it is atomic across processes. */
  advance?(queue: QueueSpec, cursor: string, step: ScheduleStep): Promise<void>;
  /** The names of a queue's cursors. A backend that has `advance` has this too. */
  cursorNames?(queue: string): Promise<string[]>;
  /** The states of a queue's cursors. */
  listCursors?(queue: string): Promise<string[]>;
  /** `publish`, as part of the application's own open transaction. */
  publishInTransaction?(queue: QueueSpec, packets: readonly Outgoing[]): readonly string[] | undefined;
  /** Sends a packet and waits up to `timeout` milliseconds for its answer. */
  request?(queue: QueueSpec, packet: Outgoing, timeout: number, signal?: AbortSignal): Promise<Reply>;
  /** Which subscribed queue would get a packet sent to `name`. Absent where only the queue of that name would. */
  route?(name: string): string | undefined;
  /** Lists the steps that bring a stored queue in line with its definition, and takes them if `apply` is set. */
  migrate?(queue: QueueSpec, apply: boolean): Promise<string[]>;
}
