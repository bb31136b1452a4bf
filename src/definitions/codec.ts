import { HoldfastError } from '../support/errors.ts';

/** Turns a message's payload into bytes and back. Either way it throws for what it cannot carry faithfully. */
export interface Codec<Payload = unknown> {
  readonly contentType: string;
  /** `depth` is the deepest nesting allowed. */
  encode(payload: Payload, depth: number): Uint8Array;
  decode(bytes: Uint8Array, depth: number): Payload;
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
