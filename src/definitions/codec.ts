import { HoldfastError } from '../util/errors.ts';
import type { Limits } from './limits.ts';

/** Turns a message's payload into bytes and back. Either way it throws for what it cannot carry faithfully. */
export interface Codec<Payload = unknown> {
  readonly contentType: string;
  /** holdfast checks the size of the bytes. Keeping to `limits.depth` is up to the codec. */
  encode(payload: Payload, limits: Limits): Uint8Array;
  decode(bytes: Uint8Array, limits: Limits): Payload;
}

/** The payload is the bytes themselves. */
export const raw: Codec<Uint8Array> = {
  contentType: 'application/octet-stream',
  // Both ways copy, so that neither the sender nor a handler can change what is stored or retried.
  encode(payload) {
    if (payload instanceof Uint8Array) return Buffer.from(payload);
    throw new HoldfastError('invalid-payload', 'payload must be a Uint8Array or a Buffer');
  },
  decode: (bytes) => Buffer.from(bytes),
};
