import type { Packet } from '../contract/index.ts';
import { DEATH_CAUSES, hasTimeOfDeath, readFailure } from '../formats/dead-letter.ts';
import { readAny } from '../formats/job-info.ts';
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

/** The test looks at no body that holdfast wrote, so that a large dead set is searched without decoding it. */
export function matcherFor(filter: opt.Options<typeof filterRules>, now: number): (packet: Packet) => boolean {
  const { name, cause, reason, diedBy, olderThan = -Infinity, newerThan = Infinity } = filter;
  const ids = filter.ids && new Set(filter.ids);
  return (packet) => {
    // Another program may have put the id and the name in the envelope alone.
    const job = hasTimeOfDeath(packet) ? packet : readAny(packet, undefined).reading;
    if ((ids && !ids.has(job.id)) || (name !== undefined && job.name !== name)) return false;
    const death = readFailure(packet);
    if (diedBy && death.diedAt > diedBy) return false;
    const age = now - death.diedAt.getTime();
    // Where only the time of the enqueue is known, the letter may have died a moment ago.
    if (olderThan > 0 && !hasTimeOfDeath(packet)) return false;
    if ((cause !== undefined && death.cause !== cause) || age < olderThan || age > newerThan) return false;
    return reason === undefined || death.reason === reason || withoutNumbers(death.reason) === reason;
  };
}
