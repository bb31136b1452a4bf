import type { JobRecord } from '../definitions/job-record.ts';
import { DEATH_CAUSES, hasTimeOfDeath, readFailure } from '../formats/dead-letter.ts';
import * as opt from '../util/options.ts';

export const filterRules = {
  ids: opt.listOf(opt.text),
  name: opt.text,
  cause: opt.oneOf(...DEATH_CAUSES),
  reason: opt.either(opt.text, opt.oneOf('')),
  olderThan: opt.delay,
  newerThan: opt.delay,
  diedBy: opt.date,
};

/** A number is a word with a digit in it, so that ids in hex count too. */
export function withoutNumbers(reason: string): string {
  return reason.replace(/[\w-]+/g, (word) => (/\d/.test(word) ? '#' : word));
}

export function matcherFor(filter: opt.Options<typeof filterRules>, now: number): (job: JobRecord) => boolean {
  const { name, cause, reason, diedBy, olderThan = -Infinity, newerThan = Infinity } = filter;
  const ids = filter.ids && new Set(filter.ids);
  return (job) => {
    if ((ids && !ids.has(job.id)) || (name !== undefined && job.name !== name)) return false;
    const death = readFailure(job);
    if (diedBy && death.diedAt > diedBy) return false;
    const age = now - death.diedAt.getTime();
    // Where only the time of the enqueue is known, the letter may have died a moment ago.
    if (olderThan > 0 && !hasTimeOfDeath(job)) return false;
    if ((cause !== undefined && death.cause !== cause) || age < olderThan || age > newerThan) return false;
    return reason === undefined || death.reason === reason || withoutNumbers(death.reason) === reason;
  };
}
