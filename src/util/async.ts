import { monotonicClock } from './clock.ts';
import { setImmediate } from './timers.ts';

export type MaybePromise<T> = T | Promise<T>;

export interface Resolvers<T> {
  readonly promise: Promise<T>;
  resolve(value: T): void;
  reject(error: unknown): void;
}

/** `Promise.withResolvers`, which Node 20 lacks. */
export function withResolvers<T = void>(): Resolvers<T> {
  let resolve!: (value: T) => void;
  let reject!: (error: unknown) => void;
  const promise = new Promise<T>((yes, no) => {
    resolve = yes;
    reject = no;
  });
  return { promise, resolve, reject };
}

export function isThenable<T>(value: T | PromiseLike<T>): value is PromiseLike<T> {
  return typeof (value as PromiseLike<T> | undefined)?.then === 'function';
}

/** Continues at once with a plain value, so that synchronous work pays for no promise. */
export function andThen<T, U>(value: MaybePromise<T>, next: (value: T) => MaybePromise<U>): MaybePromise<U> {
  return value instanceof Promise ? value.then(next) : next(value);
}

/** Settles as `work` does, or as `late` does after `millis`. The work itself goes on. */
export function withTimeout<T, U>(millis: number, work: Promise<T>, late: () => U): Promise<T | U> {
  const expired = withResolvers();
  const cancel = monotonicClock.at(monotonicClock.now() + millis, expired.resolve);
  return Promise.race([work, expired.promise.then(late)]).finally(cancel);
}

/** Settles as `work` does, or rejects with the signal's reason. The work itself goes on. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  const aborted = withResolvers<never>();
  const abort = (): void => aborted.reject(signal.reason);
  if (signal.aborted) abort();
  else signal.addEventListener('abort', abort);
  return Promise.race([work, aborted.promise]).finally(() => signal.removeEventListener('abort', abort));
}

/** Returns a function that runs `action` at the end of this tick, once however often it is called. */
export function oncePerTick(action: () => void): () => void {
  let scheduled = false;
  const run = (): void => {
    scheduled = false;
    action();
  };
  return () => {
    if (scheduled) return;
    scheduled = true;
    setImmediate(run);
  };
}

/** Returns a function that runs each action when those before it have settled. */
export function createMutex(): <T>(action: () => Promise<T>) => Promise<T> {
  let last: Promise<unknown> = Promise.resolve();
  return (action) => {
    const result = last.then(action);
    last = result.catch(noop);
    return result;
  };
}

export function noop(): void {}

/** Work that goes on by itself, and that a close must wait for. None of it may reject. */
export class PendingTasks {
  readonly #running = new Set<Promise<unknown>>();

  get size(): number {
    return this.#running.size;
  }

  add(task: Promise<unknown>): void {
    this.#running.add(task);
    void task.then(() => this.#running.delete(task));
  }

  async ended(): Promise<void> {
    await Promise.all(this.#running);
  }
}
