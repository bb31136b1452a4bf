import { performance } from 'node:perf_hooks';
import { setTimeout } from './timers.ts';

const SIGNALS = ['SIGTERM', 'SIGINT'] as const;

/** Under npm or npx, one Ctrl-C arrives twice: from the terminal, and passed on. */
const SAME_SIGNAL_WITHIN_MS = 100;

/** Calls `stop` at the first SIGTERM or SIGINT, and ends the process at a second. Returns a function that undoes this. */
export function onStopSignal(stop: () => void): () => void {
  let firstAt: number | undefined;
  const listener = (): void => {
    if (firstAt === undefined) {
      firstAt = performance.now();
      stop();
    } else if (performance.now() - firstAt > SAME_SIGNAL_WITHIN_MS) process.exit(130);
  };
  const remove = (): void => {
    for (const signal of SIGNALS) process.off(signal, listener);
  };
  for (const signal of SIGNALS) process.on(signal, listener);
  return () => (firstAt === undefined ? remove() : void setTimeout(remove, SAME_SIGNAL_WITHIN_MS).unref());
}
