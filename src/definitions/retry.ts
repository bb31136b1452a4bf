import * as opt from '../util/options.ts';

export interface ExponentialBackoff {
  /** The wait after the first attempt. Default '1s'. */
  base?: opt.Duration;
  /** What each further wait is multiplied by. Default 2. */
  factor?: number;
  /** The longest wait. Default '5m', or `base` if that is longer. */
  max?: opt.Duration;
  /** Waits a random part of that time, so that jobs that failed together do not return together. Default true. */
  jitter?: boolean;
}

export interface RetryOptions {
  /** How many deliveries a job gets, the first one included. Default 10. */
  maxAttempts?: number;
  /** The wait before the next attempt: exponential, fixed, or a function of the attempt that failed. */
  backoff?: ExponentialBackoff | opt.Duration | ((attempt: number, error: unknown) => opt.Duration);
}

/** Milliseconds to wait after a failed attempt. */
type Backoff = (attempt: number, error: unknown) => number;

export interface RetryPolicy {
  readonly maxAttempts: number;
  readonly backoff: Backoff;
}

const curveRule = opt.nested({
  base: opt.delay,
  factor: opt.matching<number>('a number of at least 1', (n) => Number.isFinite(n) && Number(n) >= 1),
  max: opt.delay,
  jitter: opt.flag,
});

function exponential(curve: { base?: number; factor?: number; max?: number; jitter?: boolean }): Backoff {
  const { base = 1000, factor = 2, max = Math.max(base, 300_000), jitter = true } = curve;
  return (attempt) => {
    // The power overflows to Infinity on a late attempt, and 0 times that is NaN.
    const wait = base === 0 ? 0 : Math.min(max, base * factor ** (attempt - 1));
    return Math.ceil(jitter ? Math.random() * wait : wait);
  };
}

const backoffRule: opt.Rule<Backoff> = {
  accepts: `${curveRule.accepts}, a function, or ${opt.delay.accepts}`,
  read(value, name) {
    if (typeof value === 'function') {
      return (attempt, error) => opt.parseValue(`${name}'s result`, value(attempt, error), opt.delay);
    }
    const fixed = opt.delay.read(value, name);
    if (fixed !== undefined) return () => fixed;
    const curve = curveRule.read(value, name);
    return curve && exponential(curve);
  },
};

/** Gives only the fields that were set, so that a nearer policy can be spread over a farther one. */
export const retryRule: opt.Rule<Partial<RetryPolicy>> = opt.nested({
  maxAttempts: opt.either(opt.integer(1), opt.oneOf(Infinity)),
  backoff: backoffRule,
});

export const DEFAULT_RETRY: RetryPolicy = { maxAttempts: 10, backoff: exponential({}) };
