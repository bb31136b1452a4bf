// The records of jobs and workers, as an operator sees them.

import { JOB_STATES, type JobRecords, type StoredJob, type StoredWorker } from '../backends/features.ts';
import { type Definition, definitionOf, type QueueRef, queueNameOf } from '../definitions/definition.ts';
import { without } from '../definitions/job-record.ts';
import { MAX_LIMITS } from '../definitions/limits.ts';
import { readDeadLetter } from '../formats/dead-letter.ts';
import { REFUSED_SINCE } from '../formats/headers.ts';
import { describeJob } from '../formats/job-info.ts';
import { stringifyJson } from '../formats/json.ts';
import { decodePayload } from '../formats/payload.ts';
import { type Body, bytesOf } from '../util/body.ts';
import * as opt from '../util/options.ts';
import type { JobDetail, WorkerInfo } from './types.ts';

const listRules = {
  state: opt.oneOf(...JOB_STATES),
  name: opt.text,
  search: opt.either(opt.text, opt.oneOf('')),
  limit: opt.either(opt.integer(1), opt.oneOf(Infinity)),
  after: opt.text,
};

const decodeJson = (json: Body | undefined): unknown =>
  json === undefined ? undefined : decodePayload(json, undefined, MAX_LIMITS);

export function describeStoredJob(stored: StoredJob, definition: Definition | undefined): JobDetail {
  const { job, queue, state, reason, endedAt } = stored;
  return {
    ...(state === 'dead' ? readDeadLetter(job, queue, definition) : describeJob(job, queue, definition)),
    ...(REFUSED_SINCE in job.headers && { headers: without(job.headers, [REFUSED_SINCE]) }),
    state,
    reason: state === 'held' && REFUSED_SINCE in job.headers ? 'it waits for a newer worker (rolloutGrace)' : reason,
    dueAt: new Date(job.dueAt),
    endedAt: endedAt === undefined ? undefined : new Date(endedAt),
    progress: decodeJson(stored.progress),
    result: decodeJson(stored.result),
    attempts: stored.attempts.map((attempt) => ({ ...attempt, startedAt: new Date(attempt.startedAt) })),
  };
}

export function describeWorker(worker: StoredWorker): WorkerInfo {
  const running = worker.running.map((job) => ({ ...job, since: new Date(job.since) }));
  return { ...worker, startedAt: new Date(worker.startedAt), lastSeen: new Date(worker.lastSeen), running };
}

export async function listJobs(records: JobRecords, ref: QueueRef, options: unknown): Promise<JobDetail[]> {
  const { state, name, search, limit = 100, after } = opt.parseOptions('jobs', options, listRules);
  const [queue, definition] = [queueNameOf(ref), definitionOf(ref)];
  const fits = (stored: StoredJob): boolean =>
    stored.queue === queue && (state ?? stored.state) === stored.state && (name ?? stored.job.name) === stored.job.name;

  // An id is found through the index, however many jobs there are.
  const withThatId = search ? await records.get(search) : undefined;
  if (withThatId && fits(withThatId)) return after ? [] : [describeStoredJob(withThatId, definition)];

  const found: JobDetail[] = [];
  const matches = search ? textMatcher(search) : () => true;
  for await (const page of records.list(queue, state, after)) {
    for (const stored of page) {
      if (fits(stored) && matches(stored)) found.push(describeStoredJob(stored, definition));
      if (found.length >= limit) return found;
    }
  }
  return found;
}

/** Looks for text in a job's payload and in the reasons of its failures, whatever its case. */
function textMatcher(search: string): (stored: StoredJob) => boolean {
  const text = search.toLowerCase();
  // The payload is searched as JSON, where quotes and backslashes inside a string are escaped.
  const inString = stringifyJson(text).slice(1, -1);
  return ({ job, reason, attempts }) => {
    const body = (typeof job.body === 'string' ? job.body : bytesOf(job.body).toString()).toLowerCase();
    if (body.includes(text) || body.includes(inString)) return true;
    return [reason, ...attempts.map((attempt) => attempt.reason)].some((one) => one?.toLowerCase().includes(text));
  };
}
