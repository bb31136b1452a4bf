import { types } from 'node:util';
import { Decoder, Encoder } from '@msgpack/msgpack';
import type { Codec } from '../definitions/codec.ts';
import { findOddities, isPlainObject, refuse } from './inspect.ts';
import { isUnsafeInteger } from './json.ts';
import { checkStructure } from './msgpack-structure.ts';

const encoder = new Encoder({ useBigInt64: true, ignoreUndefined: true, maxDepth: Infinity });
const decoder = new Decoder({ useBigInt64: true });

function mapLeaves(value: unknown, map: (leaf: unknown) => unknown): unknown {
  if (Array.isArray(value)) return value.map((item) => mapLeaves(item, map));
  if (typeof value !== 'object' || value === null || !isPlainObject(value)) return map(value);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, mapLeaves(item, map)]));
}

// The library ties 64-bit integers to bigints. Other languages send timestamps and ids that way, and expect them
// back as integers, so a value is a number wherever that is exact, as in JSON.
const widen = (leaf: unknown): unknown =>
  Number.isSafeInteger(leaf) && Math.abs(leaf as number) >= 2 ** 31 ? BigInt(leaf as number) : leaf;

function narrow(leaf: unknown): unknown {
  // Binary data would otherwise be a view of the stored bytes, which a handler could change.
  if (leaf instanceof Uint8Array) return Buffer.from(leaf);
  return typeof leaf === 'bigint' && !isUnsafeInteger(Number(leaf)) ? Number(leaf) : leaf;
}

function carries(value: unknown): boolean {
  if (typeof value === 'bigint') return isUnsafeInteger(Number(value)) && value >= -(2n ** 63n) && value < 2n ** 64n;
  return typeof value === 'number' || types.isUint8Array(value) || (types.isDate(value) && !Number.isNaN(+value));
}

/** MessagePack. Beyond JSON it carries Dates, bytes, NaN and Infinity. */
export const msgpack: Codec = {
  contentType: 'application/msgpack',
  encode(payload, limits) {
    const lost = findOddities(payload, limits).find(({ value }) => !carries(value));
    if (lost) throw refuse(lost, 'which MessagePack would not bring back as it is');
    return encoder.encode(mapLeaves(payload, widen));
  },
  decode(bytes, { depth }) {
    checkStructure(bytes, depth);
    return mapLeaves(decoder.decode(bytes), narrow);
  },
};
