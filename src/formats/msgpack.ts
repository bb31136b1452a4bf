import { types } from 'node:util';
import { Decoder, Encoder } from '@msgpack/msgpack';
import type { Codec } from '../definitions/codec.ts';
import { findOddities, isPlainObject, refuse } from './inspect.ts';
import { isUnsafeInteger } from './json.ts';
import { checkStructure } from './msgpack-structure.ts';

const encoder = new Encoder({ useBigInt64: true, ignoreUndefined: true, maxDepth: Infinity });
const decoder = new Decoder({ useBigInt64: true });

/** Copies only the arrays and objects in which something changes, which most have not. */
function mapLeaves(value: unknown, map: (leaf: unknown) => unknown): unknown {
  if (typeof value !== 'object' || value === null || !(Array.isArray(value) || isPlainObject(value))) return map(value);
  const isList = Array.isArray(value);
  let copy: object | undefined;
  for (const key of isList ? value.keys() : Object.keys(value)) {
    const item = (value as Record<PropertyKey, unknown>)[key];
    const mapped = mapLeaves(item, map);
    if (Object.is(mapped, item)) continue;
    copy ??= isList ? [...value] : { ...value };
    Reflect.set(copy, key, mapped);
  }
  return copy ?? value;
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
