import { types } from 'node:util';
import { Decoder, Encoder } from '@msgpack/msgpack';
import type { Codec } from '../definitions/codec.ts';
import { pathOf } from '../definitions/schema.ts';
import { HoldfastError } from '../util/errors.ts';
import { findNonJson, invalidPayload, isPlainObject } from './check-payload.ts';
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
function toInt64(leaf: unknown): unknown {
  // The library would write a Date from another realm, as Node's own are under Jest, as an empty map.
  if (typeof leaf === 'object' && types.isDate(leaf)) return new Date(leaf.getTime());
  return Number.isSafeInteger(leaf) && Math.abs(leaf as number) >= 2 ** 31 ? BigInt(leaf as number) : leaf;
}

function fromInt64(leaf: unknown): unknown {
  // Binary data would otherwise be a view of the stored bytes, which a handler could change.
  if (leaf instanceof Uint8Array) return Buffer.from(leaf);
  return typeof leaf === 'bigint' && !isUnsafeInteger(Number(leaf)) ? Number(leaf) : leaf;
}

function isSupported(value: unknown): boolean {
  if (typeof value === 'bigint') return isUnsafeInteger(Number(value)) && value >= -(2n ** 63n) && value < 2n ** 64n;
  return typeof value === 'number' || types.isUint8Array(value) || (types.isDate(value) && !Number.isNaN(+value));
}

/** The library reads a string of more bytes than this with a TextDecoder, which drops a byte order mark at its start. */
const KEEPS_MARK_UP_TO_BYTES = 200;

/** Says what is wrong with a string that would not come back from MessagePack as it is. */
function faultOf(text: string, isKey: boolean): string | undefined {
  if (isKey && text === '__proto__') return 'is the key __proto__';
  if (/\p{Surrogate}/u.test(text)) return 'has half of a surrogate pair, as when an emoji is cut in two';
  if (text.startsWith('\ufeff') && Buffer.byteLength(text) > KEEPS_MARK_UP_TO_BYTES)
    return 'starts with a byte order mark';
  return undefined;
}

function checkText(value: unknown, path: PropertyKey[], isKey = false): void {
  if (typeof value === 'string') {
    const fault = faultOf(value, isKey);
    if (fault) throw new HoldfastError('invalid-payload', `${pathOf(path)} ${fault}, which MessagePack cannot carry`);
  } else if (typeof value === 'object' && value !== null && (Array.isArray(value) || isPlainObject(value))) {
    for (const key of Array.isArray(value) ? value.keys() : Object.keys(value)) {
      path.push(key);
      checkText(key, path, true);
      checkText((value as Record<PropertyKey, unknown>)[key], path);
      path.pop();
    }
  }
}

/** MessagePack. Beyond JSON it carries Dates, bytes, NaN and Infinity. */
export const msgpack: Codec = {
  contentType: 'application/msgpack',
  encode(payload, limits) {
    const lost = findNonJson(payload, limits).find(({ value }) => !isSupported(value));
    if (lost) throw invalidPayload(lost, 'which MessagePack would not bring back as it is');
    checkText(payload, []);
    return encoder.encode(mapLeaves(payload, toInt64));
  },
  decode(bytes, { depth }) {
    checkStructure(bytes, depth);
    return mapLeaves(decoder.decode(bytes), fromInt64);
  },
};
