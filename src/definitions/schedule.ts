import { Cron } from 'croner';
import { HoldfastError, reasonOf, show } from '../support/errors.ts';
import * as opt from '../support/options.ts';
import { type Definition, definitionRule } from './definition.ts';

export interface ScheduleOptions {
  /** An IANA name, such as 'Europe/Berlin'. Default 'UTC', so that workers on different machines agree. */
  timezone?: string;
  /** Workers with the same name share one schedule. Default: the job's name, the expression and the time zone. */
  name?: string;
  /** Whether ticks that were missed while no worker ran give one job when a worker is back. Default true. */
  catchUp?: boolean;
}

export interface Schedule {
  readonly name: string;
  readonly definition: Definition;
  readonly payload: unknown;
  readonly cron: string;
  readonly timezone: string;
  readonly catchUp: boolean;
  /** The first tick after a time, or Infinity. Both are in milliseconds since the epoch. */
  nextAfter(time: number): number;
}

/** A schedule as its backend has it. */
export interface ScheduleInfo {
  readonly name: string;
  readonly job: string;
  readonly cron: string;
  readonly timezone: string;
  /** In the past if no worker runs this schedule any more. */
  readonly nextAt: Date;
}

/** What is stored in a schedule's cursor, as JSON. */
export type ScheduleState = Omit<ScheduleInfo, 'nextAt'> & { readonly next: number };

const timezoneRule = opt.matching<string>("an IANA time zone, such as 'Europe/Berlin'", (timeZone) => {
  try {
    return typeof timeZone === 'string' && Boolean(new Intl.DateTimeFormat('en', { timeZone }));
  } catch {
    return false;
  }
});

/** Enqueues `job` on each tick of a cron expression: five fields, or six with seconds first. */
export function schedule<Input>(
  job: Definition<Input>,
  cron: string,
  payload: NoInfer<Input>,
  options?: ScheduleOptions,
): Schedule {
  const where = `schedule(${opt.readValue('schedule: the job', job, definitionRule).name})`;
  const read = opt.readOptions(where, options, { timezone: timezoneRule, name: opt.label, catchUp: opt.flag });
  const { timezone = 'UTC', name = `${job.name} ${cron} ${timezone}`, catchUp = true } = read;
  opt.readValue(`${where}: the cron expression`, cron, opt.text);
  try {
    // croner would take this for a single date.
    if (cron.includes(':')) throw new Error('it looks like a time. For a single run, enqueue with runAt');
    const ticks = new Cron(cron, { timezone });
    if (!ticks.nextRun()) throw new Error('it never comes due');
    const nextAfter = (time: number): number => ticks.nextRun(new Date(time))?.getTime() ?? Infinity;
    return { name, definition: job, payload, cron, timezone, catchUp, nextAfter };
  } catch (cause) {
    throw new HoldfastError(
      'invalid-option',
      `${where}: ${show(cron)} is not a usable cron expression: ${reasonOf(cause)}`,
      { cause },
    );
  }
}
