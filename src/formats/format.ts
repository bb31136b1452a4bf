import type { Body, Headers, Outgoing, Packet } from '../contract/index.ts';
import type { Definition } from '../definitions/definition.ts';
import type { Limits } from '../definitions/limits.ts';

/** The only things that differ between a packet and its copy. */
export interface Counters {
  readonly attempt: number;
  readonly deferrals: number;
  /** For this round. */
  readonly priority: number;
  /** As enqueued, which a retry returns to after a deferral raised `priority`. */
  readonly basePriority: number;
}

/** What a format reads from a packet. */
export interface Reading extends Counters {
  readonly id: string;
  readonly name: string;
  readonly enqueuedAt: number;
  readonly correlationId: string | undefined;
  /** Its first deferral came from `producer.defer`, which the envelope's count leaves out. */
  readonly enqueuedDeferred?: boolean;
  /** The payload, where reading the rest meant decoding it too. */
  readonly payload?: unknown;
}

/** A new job or message, before a format has put it in a packet. */
export interface Draft {
  readonly id: string;
  readonly payload: Body;
  readonly headers: Headers;
  readonly correlationId: string | undefined;
  readonly priority: number;
  readonly deferrals: number;
  readonly enqueuedAt: number;
  readonly dueAt: number;
  readonly dueAtIsDate: boolean;
  readonly unique: Outgoing['unique'];
}

/** Says where a packet's name and counters travel. */
export interface Format {
  write(definition: Definition, draft: Draft): Outgoing;
  /** Throws if the packet is not in this format. */
  read(packet: Packet, limits: Limits): Reading;
  payload(packet: Packet, reading: Reading, definition: Definition | undefined, limits: Limits): unknown;
  /** A copy with other counters, and perhaps another name. The payload's bytes stay as they are. */
  copy(packet: Packet, reading: Reading, next: Counters & { readonly name: string }, dueAt: number): Outgoing;
}

/** The base priority is written only when it is not 0, so a deferred packet without one was enqueued at 0. */
export function basePriorityOf(written: number | undefined, deferrals: number, priority: number): number {
  return written ?? (deferrals > 0 ? 0 : priority);
}

export function needsBasePriority({ deferrals, basePriority }: Counters): boolean {
  return deferrals > 0 && basePriority > 0;
}
