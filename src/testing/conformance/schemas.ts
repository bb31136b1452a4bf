import type { Schema } from '../../index.ts';

/** Accepts the numbers up to `max`. The suite brings its own, so that it needs no schema library. */
export function numberSchema(max: number = Infinity): Schema<number> {
  const validate: Schema<number>['~standard']['validate'] = (value) =>
    typeof value === 'number' && value <= max ? { value } : { issues: [{ message: `expected a number up to ${max}` }] };
  return { '~standard': { version: 1, vendor: 'holdfast', validate } };
}
