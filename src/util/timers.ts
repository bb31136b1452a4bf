// The real timers, whatever a test runner does to the global ones.
//
// The fake timers of Jest, Vitest and node:test replace the global functions, and some of them also replace the
// exports of `node:timers` while they are on. So the functions are taken from that module once, when this one loads.
// The rest of the source takes its timers from here, and `performance` from `node:perf_hooks`.
import timers from 'node:timers';
import promises from 'node:timers/promises';

export const { setTimeout, clearTimeout, setInterval, clearInterval, setImmediate } = timers;

export const sleep: typeof promises.setTimeout = promises.setTimeout;

/** Resolves on the next turn of the event loop. */
export const nextTurn: typeof promises.setImmediate = promises.setImmediate;
