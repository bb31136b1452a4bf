// Turns what a handler returned into a job's result or a request's reply.
import type { Reply } from '../backends/features.ts';
import { validate } from '../definitions/schema.ts';
import { MAX_REASON_LENGTH } from '../formats/dead-letter.ts';
import { encodePayload } from '../formats/payload.ts';
import type { Body } from '../util/body.ts';
import { errorMessage } from '../util/errors.ts';
import { truncate } from '../util/text.ts';
import type { ActiveJob } from './active-job.ts';
import { withinSchemaTimeout } from './decode.ts';
import type { Handler } from './handler.ts';
import type { Outcome } from './next-state.ts';

const SUCCESS: Outcome = { kind: 'success', result: undefined };

/** Gives a job that has no outcome yet its success. It gives a promise only if there is something to encode. */
export function recordSuccess(job: ActiveJob): Promise<void> | undefined {
  if (job.delivery.reply) return sendReply(job, job.delivery.reply);
  if (!job.outcome && job.handler?.definition.result) return storeResult(job, job.handler);
  job.setOutcome(SUCCESS);
  return undefined;
}

async function storeResult(job: ActiveJob, handler: Handler): Promise<void> {
  const { definition } = handler;
  const { returned, worker } = job;
  // A result may be absent where its schema allows that, though a payload may not.
  const encode = async (): Promise<Body | undefined> =>
    returned === undefined
      ? void (await validate(definition.result, returned))
      : encodePayload(returned, definition.result, undefined, worker.limits);
  try {
    const result = await withinSchemaTimeout(encode(), handler, worker.shutdownSignal);
    job.setOutcome({ kind: 'success', result });
  } catch (error) {
    // The work is done, and another attempt would only do it again and return the same.
    const reason = `its result is not valid: ${errorMessage(error).replace(/\bpayload\b/g, 'result')}`;
    job.setOutcome(
      worker.shutdownSignal.aborted
        ? { kind: 'hand-back' }
        : { kind: 'fail', cause: 'fatal', reason, error: undefined },
    );
  }
}

/** A request gets one attempt, so a run that fails is answered with an error and dropped. */
async function sendReply(job: ActiveJob, reply: (reply: Reply) => void): Promise<void> {
  try {
    const definition = job.handler?.definition;
    if (!job.outcome)
      reply({
        body: await encodePayload(job.returned ?? null, definition?.reply, definition?.codec, job.worker.limits),
      });
  } catch (error) {
    job.recordError(new Error(`its reply is not valid: ${errorMessage(error)}`));
  }
  const { outcome } = job;
  job.setOutcome(SUCCESS);
  if (!outcome || !('reason' in outcome)) return;
  reply({ error: truncate(outcome.reason, MAX_REASON_LENGTH) });
  const wasUnreadable = 'cause' in outcome && outcome.cause !== 'fatal';
  if (!wasUnreadable) job.outcome = { kind: 'drop', reason: `the request failed: ${outcome.reason}` };
}
