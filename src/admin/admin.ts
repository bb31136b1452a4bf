import type { Backend } from '../backends/backend.ts';
import { backendRule, recordsOf, unsupported } from '../backends/errors.ts';
import type { DeadEntry, JobLookup } from '../backends/features.ts';
import { definitionOf, type QueueRef, queueNameOf } from '../definitions/definition.ts';
import { queueRule } from '../definitions/queue.ts';
import type { ScheduleState } from '../definitions/schedule.ts';
import { type DeadLetter, readDeadLetter, readFailure, withoutFailureHeaders } from '../formats/dead-letter.ts';
import { describeHeldJob } from '../formats/job-info.ts';
import { systemClock } from '../util/clock.ts';
import { HoldfastError } from '../util/errors.ts';
import * as opt from '../util/options.ts';
import { filterRules, matcherFor, withoutNumbers } from './dead-filter.ts';
import { describeStoredJob, describeWorker, listJobs } from './records.ts';
import type { Admin, DeadGroup } from './types.ts';

const limitRule = opt.either(opt.integer(1), opt.oneOf(Infinity));
const changeRules = { ...filterRules, limit: opt.either(opt.integer(0), opt.oneOf(Infinity)) };
const listRules = { ...filterRules, limit: limitRule, offset: opt.integer(0) };

export function createAdmin(options: { backend: Backend }): Admin {
  const backend = opt.required(
    'createAdmin: backend',
    opt.parseOptions('createAdmin', options, { backend: backendRule }).backend,
  );
  const clock = backend.clock ?? systemClock;

  function lookupTo(what: string): JobLookup {
    if (backend.lookup) return backend.lookup;
    throw unsupported(backend, what);
  }

  /** One page is in memory at a time, however many dead letters there are. */
  async function* matching(queue: QueueRef, filter: opt.Options<typeof filterRules>): AsyncGenerator<DeadEntry[]> {
    const matches = matcherFor(filter, clock.now());
    for await (const page of backend.admin.listDead(queueNameOf(queue), definitionOf(queue)?.kind))
      yield page.filter(({ job }) => matches(job));
  }

  /** Resolves with how many it changed, which leaves out those that someone else took first. */
  async function changeAll(
    what: string,
    queue: QueueRef,
    options: unknown,
    change: (letter: DeadEntry) => Promise<boolean>,
  ): Promise<number> {
    const { limit = Infinity, ...filter } = opt.parseOptions(what, options, changeRules);
    let left = limit;
    let changed = 0;
    for await (const page of matching(queue, filter)) {
      const results = await Promise.all(page.slice(0, left).map(change));
      changed += results.filter(Boolean).length;
      left -= results.length;
      if (left === 0) break;
    }
    return changed;
  }

  function redrive(letter: DeadEntry): Promise<boolean> {
    const { job } = letter;
    const firstRound = { attempt: 1, deferrals: 0, priority: job.basePriority, enqueuedDeferred: false };
    return letter.redrive({ ...job, ...firstRound, headers: withoutFailureHeaders(job.headers), dueAt: clock.now() });
  }

  async function migrate(queue: unknown, apply: boolean): Promise<string[]> {
    return (await backend.topology?.migrate(opt.parseValue('The queue to migrate', queue, queueRule), apply)) ?? [];
  }

  return {
    queues: async () => lookupTo('list its queues').queues(),
    counts: async (queue) => backend.admin.counts(queueNameOf(queue)),

    async job(id) {
      const found = await recordsOf(backend, 'look a job up').get(opt.parseValue('The id', id, opt.text));
      return found && describeStoredJob(found, undefined);
    },
    jobs: async (queue, options) => listJobs(recordsOf(backend, 'list jobs'), queue, options),
    workers: async () => (await recordsOf(backend, 'list workers').workers()).map(describeWorker),

    async dead(queue, options) {
      const { limit = 100, offset = 0, ...filter } = opt.parseOptions('dead', options, listRules);
      const letters: DeadLetter[] = [];
      let index = 0;
      for await (const page of matching(queue, filter)) {
        for (const { job } of page) {
          if (index++ >= offset) letters.push(readDeadLetter(job, queueNameOf(queue), definitionOf(queue)));
          if (letters.length >= limit) return letters;
        }
      }
      return letters;
    },

    async deadGroups(queue, filter) {
      const groups = new Map<string, { -readonly [Key in keyof DeadGroup]: DeadGroup[Key] }>();
      for await (const page of matching(queue, opt.parseOptions('deadGroups', filter, filterRules))) {
        for (const { job } of page) {
          const { cause, reason: exact, diedAt } = readFailure(job);
          const reason = withoutNumbers(exact);
          const key = `${job.name}\n${cause}\n${reason}`;
          const group = groups.get(key) ?? {
            name: job.name,
            cause,
            reason,
            example: exact,
            count: 0,
            lastDiedAt: diedAt,
          };
          if (group.count++ === 0) groups.set(key, group);
          if (diedAt > group.lastDiedAt) group.lastDiedAt = diedAt;
        }
      }
      return [...groups.values()].sort((a, b) => b.count - a.count);
    },

    redrive: (queue, filter) => changeAll('redrive', queue, filter, redrive),
    purge: (queue, filter) => changeAll('purge', queue, filter, (letter) => letter.remove()),

    async held(queue, options) {
      const { limit = 100 } = opt.parseOptions('held', options, { limit: opt.integer(1) });
      const jobs = await lookupTo('list held jobs').held(queueNameOf(queue), limit);
      return jobs.map((job) => describeHeldJob(job, queueNameOf(queue), definitionOf(queue)));
    },
    async schedules(queue) {
      const states = await lookupTo('list schedules').schedules(queueNameOf(queue));
      return states
        .map((text): ScheduleState => JSON.parse(text))
        .flatMap(({ name, job, cron, timezone, next }) =>
          next === null ? [] : { name, job, cron, timezone, nextAt: new Date(next) },
        )
        .sort((a, b) => +a.nextAt - +b.nextAt);
    },
    cancel: async (queue, id) =>
      lookupTo('find a job by its id').cancel(queueNameOf(queue), opt.parseValue('The id', id, opt.text)),
    runNow: async (queue, id) =>
      lookupTo('find a job by its id').runNow(queueNameOf(queue), opt.parseValue('The id', id, opt.text)),

    async pause(queue) {
      const name = queueNameOf(queue);
      // A misspelt name would make a paused queue of its own, and leave the real one running.
      if (typeof queue === 'string' && !(await backend.admin.hasQueue(name))) {
        throw new HoldfastError(
          'invalid-option',
          `There is no queue ${name} to pause. Give its full name, with its prefix`,
        );
      }
      await backend.admin.setPaused(name, true);
    },
    resume: async (queue) => backend.admin.setPaused(queueNameOf(queue), false),
    isPaused: async (queue) => backend.admin.isPaused(queueNameOf(queue)),

    planMigration: (queue) => migrate(queue, false),
    migrate: (queue) => migrate(queue, true),
  };
}
