import { HoldfastError } from '../util/errors.ts';
import { objectWith, type Rule } from '../util/options.ts';
import type { Backend, Consumer } from './backend.ts';

export type * from './backend.ts';
export * from './packet.ts';

export const backendRule: Rule<Backend> = objectWith('publish', "a backend, such as sqlite('jobs.db')");

export function unsupported(backend: Backend, what: string): HoldfastError {
  return new HoldfastError('unsupported', `The ${backend.name} backend cannot ${what}`);
}

export function closedError(backend: string): HoldfastError {
  return new HoldfastError('closed', `The ${backend} backend has been closed`);
}

/** For a backend that is closed while a consumer is still subscribed. */
export function notifyClosed(consumer: Consumer): void {
  if (consumer.window + consumer.inHand === 0) return;
  consumer.revoke();
  const problem = 'its backend was closed before the worker had stopped, so the jobs under way will run again';
  consumer.report(new HoldfastError('closed', `${problem}. Await worker.stop() first`));
}
