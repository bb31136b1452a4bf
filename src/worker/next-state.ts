// What happens to a job after a run, or in place of one. There is no I/O here.

import type { Transition } from '../backends/backend.ts';
import { type JobRecord, type NewJob, without } from '../definitions/job-record.ts';
import type { QueueSpec } from '../definitions/queue.ts';
import { readCount } from '../formats/counters.ts';
import { addFailureHeaders, type DeathCause } from '../formats/dead-letter.ts';
import { REFUSED_SINCE } from '../formats/headers.ts';
import type { Body } from '../util/body.ts';
import { stackOf } from '../util/errors.ts';

export type Outcome =
  | { readonly kind: 'success'; readonly result: Body | undefined }
  | { readonly kind: 'retry'; readonly reason: string; readonly error: unknown; readonly delay: number | undefined }
  | { readonly kind: 'defer'; readonly reason: string; readonly delay: number; readonly pause: boolean }
  | { readonly kind: 'fail'; readonly reason: string; readonly error: unknown; readonly cause: DeathCause }
  | { readonly kind: 'drop'; readonly reason: string }
  /** This worker has no handler for the job, or its schema refuses the payload. A newer worker may take it. */
  | { readonly kind: 'refuse'; readonly reason: string; readonly cause: 'no-handler' | 'decode' }
  /** A rate limit would keep the job waiting for long, so it waits in the backend. */
  | { readonly kind: 'reschedule'; readonly delay: number }
  /** The worker is pausing or stopping, or has lost its claim. */
  | { readonly kind: 'hand-back' };

export const HAND_BACK: Outcome = { kind: 'hand-back' };

export interface Policy {
  readonly now: number;
  readonly queue: QueueSpec;
  readonly maxAttempts: number;
  /** How many milliseconds to wait after a failed attempt. */
  backoff(attempt: number, error: unknown): number;
  /** How many milliseconds a refused job waits for a newer worker. */
  readonly rolloutGrace: number;
}

const SHORTEST_REFUSAL_MS = 1000;
const LONGEST_REFUSAL_MS = 15_000;

export function nextState(job: JobRecord, outcome: Outcome, policy: Policy): Transition {
  switch (outcome.kind) {
    case 'success':
      return { to: 'done', result: outcome.result };
    case 'drop':
      return { to: 'dropped', reason: outcome.reason };
    case 'fail':
      return dead(job, outcome.cause, outcome, policy);
    case 'retry': {
      if (job.attempt >= policy.maxAttempts) return dead(job, 'exhausted', outcome, policy);
      const delay = outcome.delay ?? policy.backoff(job.attempt, outcome.error);
      return held(job, policy.now + delay, { attempt: job.attempt + 1, priority: job.basePriority });
    }
    case 'defer':
      // A deferral spends no attempt, and returns ahead of the backlog.
      return held(job, policy.now + outcome.delay, {
        deferrals: job.deferrals + 1,
        priority: policy.queue.maxPriority,
        kind: 'deferral',
      });
    case 'refuse':
      return waitForNewerWorker(job, policy) ?? dead(job, outcome.cause, outcome, policy);
    case 'reschedule':
      return held(job, policy.now + outcome.delay, {});
    case 'hand-back':
      return { to: 'ready' };
  }
}

function held(job: JobRecord, dueAt: number, changes: Partial<NewJob>): Transition {
  return { to: 'held', job: { ...job, ...changes, dueAt } };
}

/** Gives nothing once the grace is over. The longer a job has waited, the less often it comes back. */
function waitForNewerWorker(job: JobRecord, { now, rolloutGrace }: Policy): Transition | undefined {
  // A time in the future is from before the clock was set back.
  const since = Math.min(readCount(job.headers[REFUSED_SINCE]) ?? now, now);
  const left = since + rolloutGrace - now;
  if (left <= 0) return undefined;
  const delay = Math.min(Math.max(Math.ceil((now - since) / 8), SHORTEST_REFUSAL_MS), LONGEST_REFUSAL_MS, left);
  return held(job, now + delay, { headers: { ...job.headers, [REFUSED_SINCE]: `${since}` } });
}

function dead(
  job: JobRecord,
  cause: DeathCause,
  { reason, error }: { reason: string; error?: unknown },
  { now, queue }: Policy,
): Transition {
  const failure = { cause, reason, stack: stackOf(error), attempt: job.attempt, diedAt: new Date(now) };
  // In the format of messages, one that has used up its attempts counts the last one as a retry too.
  const attempt = cause === 'exhausted' && queue.format === 'message' ? job.attempt + 1 : job.attempt;
  const headers = without(job.headers, [REFUSED_SINCE]);
  return { to: 'dead', job: addFailureHeaders({ ...job, attempt, headers }, queue.name, failure) };
}
