import type { Limits } from '../definitions/limits.ts';
import { pathOf } from '../definitions/schema.ts';
import { HoldfastError } from '../util/errors.ts';
import { isUnsafeInteger } from './json.ts';

/** A value that is not plain JSON, and where it is. */
export interface NonJsonValue {
  readonly path: PropertyKey[];
  readonly value: unknown;
}

/** Compares no prototypes, so that an object from another realm (a Jest test, say) is plain too. */
export function isPlainObject(value: object): value is Record<string, unknown> {
  const prototype = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null || Object.getPrototypeOf(prototype) === null;
}

export function invalidPayload({ path, value }: NonJsonValue, why: string): HoldfastError {
  let kind = typeof value === 'number' || value === undefined ? String(value) : `a ${typeof value}`;
  if (typeof value === 'object') kind = `an instance of ${value?.constructor?.name}`;
  return new HoldfastError('invalid-payload', `${pathOf(path)} is ${kind}, ${why}`);
}

/**
 * Finds every value in a payload that would not survive plain JSON, for a codec to accept or refuse.
 * Throws for a cycle, and for what is sure to pass a limit, before any memory goes into encoding it.
 * A property set to undefined counts as absent.
 */
export function findNonJson(payload: unknown, { depth: maxDepth, payloadBytes }: Limits): NonJsonValue[] {
  const found: NonJsonValue[] = [];
  const path: PropertyKey[] = [];
  const parents: object[] = [];
  // Every value takes a byte at least, and every character too. One object can stand in a payload any number of times.
  let room = payloadBytes;

  const visit = (value: unknown, depth: number): void => {
    room -= typeof value === 'string' || Array.isArray(value) ? value.length : 0;
    if (room < 0) throw tooLarge(payloadBytes);
    if (typeof value === 'string' || typeof value === 'boolean' || value === null) return;
    if (typeof value === 'number' && !Number.isNaN(value) && !isUnsafeInteger(value)) return;
    if (typeof value !== 'object' || !(Array.isArray(value) || isPlainObject(value))) {
      found.push({ path: path.slice(0, depth), value });
      return;
    }
    parents[depth] = value;
    if (depth >= maxDepth) throw tooDeep(path, parents.slice(0, depth + 1));
    if (Array.isArray(value)) {
      for (let index = 0; index < value.length; index++) {
        path[depth] = index;
        visit(value[index], depth + 1);
      }
      return;
    }
    for (const key in value) {
      path[depth] = key;
      room -= key.length + 1;
      const item = value[key];
      if (item !== undefined) visit(item, depth + 1);
    }
  };

  visit(payload, 0);
  return found;
}

export function tooLarge(limit: number): HoldfastError {
  return new HoldfastError('limit', `payload is over the limit of ${limit} bytes (limits.payloadBytes)`);
}

/** A cycle shows up as endless nesting, so it is only looked for here, off the usual path. */
function tooDeep(path: PropertyKey[], parents: object[]): HoldfastError {
  const repeat = parents.findIndex((parent, depth) => parents.indexOf(parent) < depth);
  if (repeat !== -1) return new HoldfastError('invalid-payload', `${pathOf(path.slice(0, repeat))} is a cycle`);
  const limit = parents.length - 1;
  return new HoldfastError('limit', `${pathOf(path.slice(0, 4))} is nested over ${limit} levels deep (limits.depth)`);
}
