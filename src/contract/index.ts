import { HoldfastError } from '../support/errors.ts';
import { having, type Rule } from '../support/options.ts';
import type { Backend } from './backend.ts';

export type * from './backend.ts';
export * from './packet.ts';

export const backendRule: Rule<Backend> = having('publish', "a backend, such as sqlite('jobs.db')");

export function unsupported(backend: Backend, what: string): HoldfastError {
  return new HoldfastError('unsupported', `The ${backend.name} backend cannot ${what}`);
}

export function closedError(backend: string): HoldfastError {
  return new HoldfastError('closed', `The ${backend} backend has been closed`);
}
