import { types } from 'node:util';
import type { Codec } from '../definitions/codec.ts';
import type { Limits } from '../definitions/limits.ts';
import { type Schema, validate } from '../definitions/schema.ts';
import { andThen, type MaybePromise } from '../util/async.ts';
import type { Body } from '../util/body.ts';
import { bytesOf, isLargerThan, textOf } from '../util/body.ts';
import { errorMessage } from '../util/errors.ts';
import { findNonJson, invalidPayload, type NonJsonValue, tooLarge } from './check-payload.ts';
import { isUnsafeInteger, parseJson, stringifyJson } from './json.ts';

/**
 * Encodes a payload, having checked that what will arrive matches the schema and is what was sent.
 * It is the schema's input that travels, so a transform takes effect once, at the receiver.
 */
export function encodePayload(
  payload: unknown,
  schema: Schema | undefined,
  codec: Codec | undefined,
  limits: Limits,
): MaybePromise<Body> {
  if (codec) {
    const bytes = checkSize(codec.encode(payload, limits), limits.payloadBytes);
    return schema ? andThen(validate(schema, codec.decode(bytes, limits)), () => bytes) : bytes;
  }
  const nonJson = findNonJson(payload, limits);
  if (nonJson.length > 0) return encodeExtendedJson(payload, nonJson, schema, limits);
  const text = checkSize(JSON.stringify(payload), limits.payloadBytes);
  return schema ? andThen(validate(schema, payload), () => text) : text;
}

export function decodePayload(body: Body, codec: Codec | undefined, limits: Limits): unknown {
  checkSize(body, limits.payloadBytes);
  return codec ? codec.decode(bytesOf(body), limits) : parseJson(textOf(body), limits.depth);
}

export function checkSize<T extends Body>(body: T, limit: number): T {
  if (isLargerThan(body, limit)) throw tooLarge(limit);
  return body;
}

const NEEDS_COERCION =
  'which JSON turns into a string or a number. Give it a schema that coerces it back, like z.coerce.date<Date>() or v.toDate()';

/** A Date or a small bigint changes type on the way, and is accepted only if the schema changes it back. */
function changesType(found: NonJsonValue): boolean {
  const { value } = found;
  if (typeof value === 'bigint') return !isUnsafeInteger(Number(value));
  if (types.isDate(value) && !Number.isNaN(value.getTime())) return true;
  if (Number.isFinite(value)) return false;
  throw invalidPayload(found, value === undefined ? 'which JSON cannot carry. Use null' : 'which JSON cannot carry');
}

function encodeExtendedJson(
  payload: unknown,
  nonJson: NonJsonValue[],
  schema: Schema | undefined,
  limits: Limits,
): MaybePromise<string> {
  const changing = nonJson.filter(changesType);
  const text = checkSize(stringifyJson(payload), limits.payloadBytes);
  const arriving = parseJson(text, limits.depth);
  const onTheWire = changing.map(({ path }) => valueAt(arriving, path));
  const compare = (output: unknown): string => {
    const lost = changing.find(({ path }, index) => valueAt(output, path) === onTheWire[index]);
    if (lost) throw invalidPayload(lost, NEEDS_COERCION);
    return text;
  };
  const explain = (error: unknown): never => {
    throw changing[0] ? invalidPayload(changing[0], `${NEEDS_COERCION} (${errorMessage(error)})`) : error;
  };
  let output: unknown;
  try {
    output = validate(schema, arriving);
  } catch (error) {
    explain(error);
  }
  return output instanceof Promise ? output.then(compare, explain) : compare(output);
}

function valueAt(root: unknown, path: readonly PropertyKey[]): unknown {
  return path.reduce((value, key) => (value as Record<PropertyKey, unknown> | undefined)?.[key], root);
}
