import { integer, nested, type Rule } from '../util/options.ts';

/** What a producer refuses to send and a worker refuses to decode. */
export interface Limits {
  /** The size of an encoded payload. Default 8 MiB. */
  readonly payloadBytes: number;
  /** How deeply arrays and objects may nest. Default 64. */
  readonly depth: number;
  /** The size of all header names and values together. Default 16 KiB. */
  readonly headerBytes: number;
}

export const DEFAULT_LIMITS: Limits = { payloadBytes: 8 * 1024 * 1024, depth: 64, headerBytes: 16 * 1024 };

/** For what has passed somebody's limits already: the most that they can be set to. */
export const MAX_LIMITS: Limits = { payloadBytes: 256 * 1024 * 1024, depth: 1000, headerBytes: 32 * 1024 };

export const limitRules = {
  payloadBytes: integer(1, MAX_LIMITS.payloadBytes),
  depth: integer(1, MAX_LIMITS.depth),
  // amqplib encodes all of a message's headers in 64 KiB, and a dead letter and the broker add their own.
  headerBytes: integer(1, MAX_LIMITS.headerBytes),
};

export const limitsRule: Rule<Partial<Limits>> = nested(limitRules);
