import { codeOf, HoldfastError } from '../util/errors.ts';
import { objectWith, type Rule } from '../util/options.ts';
import type { Backend, Consumer, Delivery } from './backend.ts';
import type { JobRecords } from './features.ts';

export const backendRule: Rule<Backend> = objectWith('subscribe', "a backend, such as sqlite('jobs.db')");

export function unsupported(backend: Pick<Backend, 'name'>, what: string): HoldfastError {
  return new HoldfastError('unsupported', `The ${backend.name} backend cannot ${what}`);
}

/** Gives the backend's records, or throws an error that names the backends which have them. */
export function recordsOf(backend: Backend, what: string): JobRecords {
  if (backend.records) return backend.records;
  throw unsupported(backend, `${what}, because it keeps no record of its jobs. The sqlite and memory backends do`);
}

/** Trying again would give the same error, because it is the job itself that the backend cannot take. */
export function isPermanent(error: unknown): boolean {
  return ['limit', 'invalid-option', 'unsupported'].includes(codeOf(error) as string);
}

export function closedError(backend: string): HoldfastError {
  return new HoldfastError('closed', `The ${backend} backend has been closed`);
}

export function claimLostError(why: string): HoldfastError {
  return new HoldfastError('unavailable', `This worker has lost its claim on the job, which will run again: ${why}`);
}

/** For a backend that is closed while a worker is still subscribed. */
export function notifyClosed(consumer: Consumer, unsettled: readonly Delivery[]): void {
  const problem = 'its backend was closed before the worker had stopped, so the jobs under way will run again';
  const error = new HoldfastError('closed', `${problem}. Await worker.stop() first`);
  consumer.onLost(unsettled, error);
  consumer.onError(error);
}
