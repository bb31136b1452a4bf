// A worker's code is woken by whoever enqueued last, and so inherits that caller's AsyncLocalStorage stores: its tenant,
// its request id, its trace. The application's own code must see none of that.
import { AsyncResource } from 'node:async_hooks';

const root = new AsyncResource('holdfast');

// Node has no call that gives an empty context, and holdfast may itself be loaded in the middle of a request.
// Up to Node 22 a resource keeps each store under a symbol, and later versions keep all of them under one.
for (const key of Object.getOwnPropertySymbols(root)) {
  if (key.description === 'kResourceStore' || key.description === 'context_frame') Reflect.set(root, key, undefined);
}

// Each call gets a resource of its own, because `enterWith` writes to the current one.
function inNewScope(action: () => unknown): unknown {
  return new AsyncResource('holdfast').runInAsyncScope(action);
}

/** Calls `action` with no AsyncLocalStorage store. Whatever it enters stays with the work that it starts. */
export function inCleanContext<T>(action: () => T): T {
  return root.runInAsyncScope(inNewScope, undefined, action) as T;
}
