import { errorMessage, HoldfastError, inspectShort } from '../util/errors.ts';
import * as opt from '../util/options.ts';
import { checkCron, nextTick, timezoneRule } from './cron.ts';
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
  /** In the past if no worker ran the schedule at that time. */
  readonly nextAt: Date;
}

/** What a backend stores for a schedule, as JSON. */
export interface ScheduleState extends Omit<ScheduleInfo, 'nextAt'> {
  /** The next tick. JSON makes `null` of a schedule that has none left. */
  readonly next: number | null;
  /** The last tick that gave a job. */
  readonly last?: number | undefined;
  /** Whether the worker that stored this also takes jobs from the queue. */
  readonly handled?: boolean;
  /** Until then, workers that have another expression under this name leave it alone. */
  readonly leaseUntil?: number | undefined;
}

export function defaultName(job: string, cron: string, timezone: string): string {
  return `${job} ${cron} ${timezone}`;
}

/** Enqueues `job` on each tick of a cron expression: five fields, or six with seconds first. */
export function schedule<Input>(
  job: Definition<Input>,
  cron: string,
  payload: NoInfer<Input>,
  options?: ScheduleOptions,
): Schedule {
  const where = `schedule(${opt.parseValue('schedule: the job', job, definitionRule).name})`;
  const read = opt.parseOptions(where, options, { timezone: timezoneRule, name: opt.identifier, catchUp: opt.flag });
  const { timezone = 'UTC', name = defaultName(job.name, cron, timezone), catchUp = true } = read;
  opt.parseValue(`${where}: the cron expression`, cron, opt.text);
  try {
    checkCron(cron, timezone);
    const nextAfter = (time: number): number => nextTick(cron, timezone, time);
    return { name, definition: job, payload, cron, timezone, catchUp, nextAfter };
  } catch (cause) {
    throw new HoldfastError(
      'invalid-option',
      `${where}: ${inspectShort(cron)} is not a usable cron expression: ${errorMessage(cause)}`,
      { cause },
    );
  }
}
