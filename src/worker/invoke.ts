// Calls a handler through its middleware, and records on the job how that went. Nothing here throws or rejects.
import { isThenable } from '../util/async.ts';
import type { ActiveJob } from './active-job.ts';
import { type Context, JobContext } from './context.ts';
import type { Run } from './run.ts';

/** Wraps every handler of a worker. It may use `ctx` as a handler does, and need not call `next`. */
export type Middleware = (payload: unknown, ctx: Context, next: () => Promise<void>) => unknown;

/** Gives nothing if the handler is synchronous. The promise also resolves if the runner resumes the job, as at a timeout. */
export function invoke(job: ActiveJob, middleware: readonly Middleware[]): Promise<void> | undefined {
  const { handler, batch } = job.run as Run;
  const ctx = new JobContext(job);
  try {
    const returned =
      batch || middleware.length > 0 ? runWrapped(job, ctx, middleware) : handler.run(job.payload as never, ctx);
    if (!isThenable(returned)) {
      job.returned = returned;
      return undefined;
    }
    Promise.resolve(returned).then(
      (value) => {
        job.returned = value;
        job.wake();
      },
      (error) => {
        job.recordError(error);
        job.wake();
      },
    );
    return job.suspend();
  } catch (error) {
    job.recordError(error);
    return undefined;
  }
}

/** Resolves with what the handler returned. */
async function runWrapped(job: ActiveJob, ctx: Context, middleware: readonly Middleware[]): Promise<unknown> {
  const { handler, batch } = job.run as Run;
  const { payload } = job;
  let returned: unknown;
  const step = async (index: number): Promise<void> => {
    const wrap = middleware[index];
    if (!wrap) {
      returned = await (batch ? batch.join(job, { payload, ctx }) : handler.run(payload as never, ctx));
      return;
    }
    let inner: Promise<void> | undefined;
    let awaited = false;
    let running = false;
    const ended = (): void => {
      running = false;
    };
    await wrap(payload, ctx, () => {
      running = true;
      inner = step(index + 1);
      inner.then(ended, ended);
      return trackAwait(inner, () => {
        awaited = true;
      });
    });
    // Middleware that forgot to await `next` must not turn a running or failed handler into a success.
    if (!awaited || (running && !job.outcome)) await inner;
  };
  await step(0);
  return returned;
}

/** A promise that tells when someone waits for it. */
function trackAwait(promise: Promise<void>, onWait: () => void): Promise<void> {
  const waiting = (): Promise<void> => {
    onWait();
    return promise;
  };
  return {
    // biome-ignore lint/suspicious/noThenProperty: this is a promise, and `await` reaches it through `then`
    then: (resolved, rejected) => waiting().then(resolved, rejected),
    catch: (rejected) => waiting().catch(rejected),
    finally: (settled) => waiting().finally(settled),
    [Symbol.toStringTag]: 'Promise',
  };
}
