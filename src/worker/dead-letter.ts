// What happens between a job's death and the storing of that: the hook, and the handler's `deadLetter` option.
import type { Transition } from '../backends/backend.ts';
import type { NewJob } from '../definitions/job-record.ts';
import { type DeadLetter, readDeadLetter, readFailure } from '../formats/dead-letter.ts';
import { abortable, type MaybePromise, withTimeout } from '../util/async.ts';
import { inCleanContext } from '../util/clean-context.ts';
import type { ActiveJob } from './active-job.ts';
import { destinationOf } from './destinations.ts';
import { forward } from './forwarding.ts';
import type { QueueRunner } from './queue-runner.ts';

const HOOK_TIMEOUT_MS = 10_000;

/** Gives the transition to store in place of `dead`, which is another one if the dead letter does not stay here. */
export function routeDeadLetter(job: ActiveJob, transition: Transition, runner: QueueRunner): MaybePromise<Transition> {
  // A dead letter that was only waiting here for its destination has been through all this already.
  if (transition.to !== 'dead' || job.outcome?.kind === 'forward') return transition;
  const { handler, queue, worker } = job;
  // It may be the codec that kills the process, so the limit on size is set to refuse every payload before that.
  const unreadable = handler?.definition.codec && readFailure(transition.job).cause === 'crashed';
  const limits = unreadable ? { ...worker.limits, payloadBytes: -1 } : worker.limits;
  job.deadLetter = readDeadLetter(transition.job, queue.name, handler?.definition, limits);
  if (!worker.onDeadLetter && !handler?.deadLetter) return transition;
  return runner.whileForwarding(notifyAndSend(job, transition.job, job.deadLetter));
}

async function notifyAndSend(job: ActiveJob, dead: NewJob, letter: DeadLetter): Promise<Transition> {
  const { handler, worker } = job;
  // A job that has passed to another worker may yet succeed, so nobody is told of its death.
  if (!(await worker.completer.update(job))) return { to: 'ready' };
  await runHook(job, letter);
  if (handler?.deadLetter === 'drop') return { to: 'dropped', reason: letter.reason };
  const destination = handler && destinationOf(handler, 'deadLetter', worker.backend);
  // The job may have been cancelled while the hook ran.
  if (destination && worker.onDeadLetter && !(await worker.completer.update(job))) return { to: 'ready' };
  const sent = destination && (await forward(job, dead, destination));
  return sent && 'to' in sent ? sent : { to: 'dead', job: dead };
}

async function runHook({ worker }: ActiveJob, letter: DeadLetter): Promise<void> {
  const { onDeadLetter, shutdownSignal, events } = worker;
  if (!onDeadLetter) return;
  try {
    const running = Promise.resolve(inCleanContext(() => onDeadLetter(letter)));
    await withTimeout(HOOK_TIMEOUT_MS, abortable(running, shutdownSignal), () => {
      throw new Error(`it did not end within ${HOOK_TIMEOUT_MS} ms`);
    });
  } catch (error) {
    events.problem('onDeadLetter failed', error);
  }
}
