import { bytesOf, type Headers, type Packet } from '../contract/index.ts';
import type { Definition } from '../definitions/definition.ts';
import { DEFAULT_LIMITS, type Limits, MAX_LIMITS } from '../definitions/limits.ts';
import { envelope } from './envelope.ts';
import type { Format, Reading } from './format.ts';
import { message } from './message.ts';

/** A stored job or message, as an operator or a test sees it. */
export interface JobInfo {
  readonly id: string;
  readonly name: string;
  readonly queue: string;
  /** As it was sent, before any schema. Undefined if the body cannot be decoded. */
  readonly payload: unknown;
  /** The stored bytes. For a job, that is its whole envelope. */
  readonly body: Uint8Array;
  readonly headers: Headers;
  readonly attempt: number;
  readonly deferrals: number;
  readonly priority: number;
  readonly enqueuedAt: Date;
  readonly correlationId: string | undefined;
}

export interface HeldJob extends JobInfo {
  readonly dueAt: Date;
}

/** An operator sees the payload of what the default size allows, at any depth that a worker can be set to take. */
const SHOWN: Limits = { ...DEFAULT_LIMITS, depth: MAX_LIMITS.depth };

/** Reads a packet whose format may be unknown. Whatever is not an envelope is taken for a message. */
export function readAny(
  packet: Packet,
  definition: Definition | undefined,
  limits = MAX_LIMITS,
): { format: Format; reading: Reading } {
  if (definition?.kind !== 'message') {
    try {
      return { format: envelope, reading: envelope.read(packet, limits) };
    } catch {}
  }
  return { format: message, reading: message.read(packet, limits) };
}

export function summarize(packet: Packet, queue: string, definition?: Definition, limits = SHOWN): JobInfo {
  const { format, reading } = readAny(packet, definition, limits);
  const { id, name, attempt, deferrals, priority, correlationId } = reading;
  let payload: unknown;
  try {
    payload = format.payload(packet, reading, definition, limits);
  } catch {
    // `body` still shows what is there.
  }
  const { headers } = packet;
  const enqueuedAt = new Date(reading.enqueuedAt);
  const body = bytesOf(packet.body);
  return { id, name, queue, payload, body, headers, attempt, deferrals, priority, enqueuedAt, correlationId };
}

export function summarizeHeld(packet: Packet, queue: string, definition?: Definition): HeldJob {
  return { ...summarize(packet, queue, definition), dueAt: new Date(packet.dueAt) };
}
