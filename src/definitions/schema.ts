import type { StandardSchemaV1 } from '@standard-schema/spec';
import { isThenable, type MaybePromise } from '../util/async.ts';
import { HoldfastError } from '../util/errors.ts';
import { objectWith, type Rule } from '../util/options.ts';
import { truncate } from '../util/text.ts';

/** Any Standard Schema: zod, valibot, arktype and others. */
export type Schema<Input = unknown, Output = Input> = StandardSchemaV1<Input, Output>;

export const schemaRule: Rule<Schema> = objectWith('~standard', 'a Standard Schema, such as one from zod or valibot');

/** A schema that checks nothing. It gives a payload a type, and takes your word for it. */
export function unchecked<Payload>(): Schema<Payload> {
  return { '~standard': { version: 1, vendor: 'holdfast', validate: (value) => ({ value: value as Payload }) } };
}

/** Spells a path as code would: `payload.items[2].sku`. */
export function pathOf(keys: readonly PropertyKey[]): string {
  const steps = keys.map((key) => (typeof key === 'number' ? `[${key}]` : `.${truncate(String(key), 60)}`));
  return truncate(`payload${steps.join('')}`, 300);
}

/** Gives the schema's output, or throws an error that names the first few paths at fault. */
export function validate(schema: Schema | undefined, value: unknown): MaybePromise<unknown> {
  if (!schema) return value;
  const result = schema['~standard'].validate(value);
  return isThenable(result) ? Promise.resolve(result).then(outputOf) : outputOf(result);
}

function outputOf(result: StandardSchemaV1.Result<unknown>): unknown {
  if (!result.issues) return result.value;
  const issues = result.issues.slice(0, 3).map(({ path = [], message }) => {
    const keys = Array.from(path, (step) => (typeof step === 'object' ? step.key : step));
    return `${pathOf(keys)}: ${truncate(message, 300)}`;
  });
  const more = result.issues.length - issues.length;
  throw new HoldfastError('invalid-payload', issues.join('; ') + (more > 0 ? ` (and ${more} more)` : ''));
}
