// The life of one delivery in a worker, from top to bottom.

import type { Transition } from '../backends/backend.ts';
import { isPermanent } from '../backends/errors.ts';
import { noop } from '../util/async.ts';
import { inCleanContext } from '../util/clean-context.ts';
import { codeOf, errorMessage } from '../util/errors.ts';
import { sleep } from '../util/timers.ts';
import type { ActiveJob } from './active-job.ts';
import { routeDeadLetter } from './dead-letter.ts';
import { decodeJob } from './decode.ts';
import { forwardWaitingJob, hasDestination, throughRetrySlot } from './forwarding.ts';
import { invoke } from './invoke.ts';
import { nextState, type Outcome } from './next-state.ts';
import type { QueueRunner } from './queue-runner.ts';
import { recordSuccess } from './result.ts';

const RETRY_AFTER_MS = 500;

/**
 * Decodes a job, runs it when its turn comes, works out its next state and has that stored. It never rejects.
 *
 * Any step can record the job's outcome, and the steps up to the run are then skipped. The runner can also record one
 * and end the current wait, as it does at a pause, a cancel or a timeout. A step is awaited only if it needs time,
 * because an await is costly at this rate.
 */
export async function processJob(job: ActiveJob, runner: QueueRunner): Promise<void> {
  const { events, completer, crashGuard, middleware } = job.worker;

  // 1. Find the handler, and check the payload against its schema.
  if (!job.outcome && hasDestination(job.record)) job.setOutcome({ kind: 'forward' });
  const decoding = job.outcome ? undefined : crashGuard.decode(job, decodeJob);
  if (decoding) await decoding;

  // 2. Wait for the job's key, its batch, its rate limit and a free slot.
  if (!job.outcome) await runner.waitForSlot(job);
  if (!job.outcome && job.crashes > 0) await crashGuard.countRun(job);

  // 3. Run the middleware and the handler, until they end or time out.
  if (!job.outcome) {
    runner.start(job);
    events.started(job);
    const running = inCleanContext(() => invoke(job, middleware));
    if (running) await running;
  }
  runner.release(job);
  // A job that has no outcome by now has succeeded, provided that its result is valid.
  const encoding = recordSuccess(job);
  if (encoding) await encoding;

  // 4. Work out the next state.
  let transition: Transition | undefined;
  if (job.outcome?.kind === 'forward') transition = await runner.whileForwarding(forwardWaitingJob(job));
  transition ??= decide(job);
  if (transition.to === 'dead') transition = await routeDeadLetter(job, transition, runner);

  // 5. Store it, and emit its event.
  await completer.complete(job, transition);
  if (job.storeError) await storeAgain(job, transition, runner);
  runner.forget(job);
}

/** Tries for as long as it takes. If the worker stops first, the job goes back to its queue as it was. */
async function storeAgain(job: ActiveJob, first: Transition, runner: QueueRunner): Promise<void> {
  const { events, completer, shutdownSignal } = job.worker;
  for (let transition = first; job.storeError; await completer.complete(job, transition)) {
    if (transition.to === 'held' && isPermanent(job.storeError)) {
      const after = job.outcome && 'reason' in job.outcome ? ` (after: ${job.outcome.reason})` : '';
      const reason = `it cannot be held: ${errorMessage(job.storeError)}${after}`;
      job.outcome = { kind: 'fail', cause: 'fatal', reason, error: job.error };
      transition = await routeDeadLetter(job, decide(job), runner);
      continue;
    }
    events.problem("A job's next state could not be stored, so the worker keeps the job", job.storeError);
    if (shutdownSignal.aborted || codeOf(job.storeError) === 'closed') return;
    await sleep(RETRY_AFTER_MS, undefined, { signal: shutdownSignal }).catch(noop);
  }
}

function decide(job: ActiveJob): Transition {
  const { clock, rolloutGrace } = job.worker;
  job.decidedAt = clock.now();
  const transition = nextState(job.record, job.outcome as Outcome, {
    now: job.decidedAt,
    queue: job.queue,
    maxAttempts: job.retry.maxAttempts,
    backoff: (attempt, error) => job.backoff(attempt, error),
    // The sender of a request is waiting, and decides by itself whether to ask again.
    rolloutGrace: job.delivery.reply ? 0 : rolloutGrace,
  });
  const isRetry = transition.to === 'held' && job.outcome?.kind === 'retry';
  return isRetry ? { to: 'held', job: throughRetrySlot(job, transition.job) } : transition;
}
