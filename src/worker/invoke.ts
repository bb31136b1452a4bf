// Calls a handler through its middleware, and records on each task how that went. Nothing here throws or rejects.
import { isThenable, withResolvers } from '../util/async.ts';
import { inCleanContext } from '../util/clean-context.ts';
import type { ActiveJob } from './active-job.ts';
import { type Context, TaskContext } from './context.ts';
import type { BatchItem } from './handler.ts';

/** Wraps every handler of a worker. It may use `ctx` as a handler does, and need not call `next`. */
export type Middleware = (payload: unknown, ctx: Context, next: () => Promise<void>) => unknown;

/** Calls `ended` when the handler has returned or thrown, at once if it is synchronous. */
export function invoke(task: ActiveJob, middleware: readonly Middleware[], ended: (task: ActiveJob) => void): void {
  if (task.batch || middleware.length > 0) {
    void (task.batch ? runBatch(task, task.batch, middleware) : runOne(task, middleware)).then(() => ended(task));
    return;
  }
  try {
    const result = task.handler.run(task.payload as never, new TaskContext(task));
    if (isThenable(result)) {
      Promise.resolve(result).then(
        (value) => {
          task.result = value;
          ended(task);
        },
        (error) => {
          task.recordError(error);
          ended(task);
        },
      );
      return;
    }
    task.result = result;
  } catch (error) {
    task.recordError(error);
  }
  ended(task);
}

function runOne(task: ActiveJob, middleware: readonly Middleware[]): Promise<void> {
  return runWrapped(task, middleware, async (ctx) => {
    task.result = await task.handler.run(task.payload as never, ctx);
  });
}

/** Each item goes through the middleware alone. The handler is called once all have come through or dropped out. */
async function runBatch(
  { handler }: ActiveJob,
  tasks: readonly ActiveJob[],
  middleware: readonly Middleware[],
): Promise<void> {
  const items = new Map<ActiveJob, BatchItem<unknown>>();
  const expected = new Set(tasks);
  const gathered = withResolvers();
  const call = gathered.promise.then(async () => {
    const inOrder = tasks.flatMap((task) => items.get(task) ?? []);
    if (inOrder.length > 0) await (handler.run as (items: BatchItem<unknown>[]) => unknown)(inOrder);
  });
  const arrived = (task: ActiveJob): void => {
    if (expected.delete(task) && expected.size === 0) gathered.resolve();
  };
  const join = (task: ActiveJob, ctx: Context): Promise<void> => {
    items.set(task, { payload: task.payload, ctx });
    arrived(task);
    return call;
  };
  await Promise.all(
    tasks.map((task) =>
      inCleanContext(() => runWrapped(task, middleware, (ctx) => join(task, ctx))).then(() => arrived(task)),
    ),
  );
}

async function runWrapped(
  task: ActiveJob,
  middleware: readonly Middleware[],
  run: (ctx: Context) => Promise<void>,
): Promise<void> {
  const ctx = new TaskContext(task);
  const step = async (index: number): Promise<void> => {
    const wrap = middleware[index];
    if (!wrap) return run(ctx);
    let inner: Promise<void> | undefined;
    let awaited = false;
    let running = false;
    const ended = (): void => {
      running = false;
    };
    await wrap(task.payload, ctx, () => {
      running = true;
      inner = step(index + 1);
      inner.then(ended, ended);
      return trackAwait(inner, () => {
        awaited = true;
      });
    });
    // Middleware that forgot to await `next` must not turn a running or failed handler into a success.
    if (!awaited || (running && !task.outcome)) await inner;
  };
  try {
    await step(0);
  } catch (error) {
    task.recordError(error);
  }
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
