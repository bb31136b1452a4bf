// Reads cron expressions and time zones. What different schedulers read differently is refused, and never guessed at.
import { Cron } from 'croner';
import { HoldfastError, inspectShort } from '../util/errors.ts';
import type { Rule } from '../util/options.ts';

/** A parsed expression takes 80 KB, so schedules share a few and parse again when they need another. */
const MAX_PARSED = 32;
const parsed = new Map<string, Cron>();

function parse(cron: string, timezone: string): Cron {
  const key = `${cron}\n${timezone}`;
  let ticks = parsed.get(key);
  if (!ticks) {
    ticks = new Cron(cron, { timezone });
    if (parsed.size >= MAX_PARSED) parsed.clear();
    parsed.set(key, ticks);
  }
  return ticks;
}

/** The first tick after a time, or Infinity. Both are in milliseconds since the epoch. */
export function nextTick(cron: string, timezone: string, after: number): number {
  return parse(cron, timezone).nextRun(new Date(after))?.getTime() ?? Infinity;
}

/** Throws an error that says what is wrong with the expression, if anything is. */
export function checkCron(cron: string, timezone: string): void {
  // croner would take this for a single date.
  if (cron.includes(':')) throw new Error('it looks like a time. For a single run, enqueue with runAt');
  const fields = cron.trim().split(/\s+/);
  if (fields.length >= 5) checkDialect(fields.length === 5 ? ['0', ...fields] : fields);
  if (nextTick(cron, timezone, Date.now()) === Infinity) throw new Error('it never comes due');
}

function checkDialect([second, minute, hour, day = '', month, weekday = '', year]: readonly string[]): void {
  if ([second, minute, hour, month, year].some((field) => field?.includes('?'))) {
    throw new Error(
      '? stands only for a day, and six fields start with the second. If this is from AWS, which ends with the year, leave that field out',
    );
  }
  if (day === '?' && /(^|[,-])\d/.test(weekday)) {
    throw new Error('Quartz and AWS count Sunday as 1, and cron counts it as 0. Name the days instead, like MON-FRI');
  }
  const days = [day, weekday];
  if (days.some((field) => field.startsWith('*/')) && !days.some((field) => /^[*?+]/.test(field) && field[1] !== '/')) {
    throw new Error(
      'with a step in one day field and a value in the other, some schedulers need both to match and others either. Leave one of them as *',
    );
  }
}

/** These three-letter names mean one thing everywhere. EST has no summer time, and to Node, BST is Bangladesh. */
const CLEAR_ABBREVIATIONS = /^(UTC|GMT|CET|EET|WET)$/i;

function isKnownZone(timeZone: string): boolean {
  try {
    return Boolean(new Intl.DateTimeFormat('en', { timeZone }));
  } catch {
    return false;
  }
}

/** Asking Intl takes about 25 KB, which the collector is slow to free. */
const knownZones = new Set<string>();

export const timezoneRule: Rule<string> = {
  accepts: "an IANA time zone, such as 'Europe/Berlin'",
  read(zone, name) {
    if (typeof zone !== 'string' || !(knownZones.has(zone) || isKnownZone(zone))) return undefined;
    knownZones.add(zone);
    let problem: string | undefined;
    if (/^[a-z]{3}$/i.test(zone) && !CLEAR_ABBREVIATIONS.test(zone)) {
      problem = 'is an abbreviation, which can stand for several zones and may ignore summer time';
    } else if (/^Etc\/GMT[+-][1-9]/i.test(zone)) {
      problem = 'has the opposite sign of the offset that it looks like';
    }
    if (!problem) return zone;
    throw new HoldfastError(
      'invalid-option',
      `${name} ${inspectShort(zone)} ${problem}. Name a place, like 'America/New_York'`,
    );
  },
};
