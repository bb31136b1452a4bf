import { type Backend, backendRule, type DeadEntry, unsupported } from '../contract/index.ts';
import { type Definition, definitionOf, type QueueRef, queueNameOf } from '../definitions/definition.ts';
import { queueRule } from '../definitions/queue.ts';
import type { ScheduleState } from '../definitions/schedule.ts';
import { type DeadLetter, readDeadLetter, readFailure, withoutFailureHeaders } from '../formats/dead-letter.ts';
import { readAny, summarizeHeld } from '../formats/job-info.ts';
import { systemClock } from '../util/clock.ts';
import { HoldfastError } from '../util/errors.ts';
import * as opt from '../util/options.ts';
import { filterRules, matcherFor, withoutNumbers } from './dead-filter.ts';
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

  function cannot(what: string): never {
    throw unsupported(backend, what);
  }

  /** One page is in memory at a time, however many dead letters there are. */
  async function* matching(queue: QueueRef, filter: opt.Options<typeof filterRules>): AsyncGenerator<DeadEntry[]> {
    const matches = matcherFor(filter, clock.now());
    for await (const page of backend.browseDead(queueNameOf(queue))) yield page.filter(({ packet }) => matches(packet));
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

  function revive(letter: DeadEntry, definition: Definition | undefined): Promise<boolean> {
    const packet = { ...letter.packet, headers: withoutFailureHeaders(letter.packet.headers) };
    const { format, reading } = readAny(packet, definition);
    const fresh = { ...reading, attempt: 1, deferrals: 0, priority: reading.basePriority };
    return letter.redrive(format.copy(packet, reading, fresh, clock.now()));
  }

  async function migrate(queue: unknown, apply: boolean): Promise<string[]> {
    return (await backend.migrate?.(opt.parseValue('The queue to migrate', queue, queueRule), apply)) ?? [];
  }

  return {
    queues: async () => backend.listQueues?.() ?? cannot('list its queues'),
    counts: async (queue) => backend.counts(queueNameOf(queue)),

    async dead(queue, options) {
      const { limit = 100, offset = 0, ...filter } = opt.parseOptions('dead', options, listRules);
      const letters: DeadLetter[] = [];
      let index = 0;
      for await (const page of matching(queue, filter)) {
        for (const { packet } of page) {
          if (index++ >= offset) letters.push(readDeadLetter(packet, queueNameOf(queue), definitionOf(queue)));
          if (letters.length >= limit) return letters;
        }
      }
      return letters;
    },

    async deadGroups(queue, filter) {
      const groups = new Map<string, { -readonly [Key in keyof DeadGroup]: DeadGroup[Key] }>();
      for await (const page of matching(queue, opt.parseOptions('deadGroups', filter, filterRules))) {
        for (const { packet } of page) {
          const { cause, reason: exact, diedAt } = readFailure(packet);
          const reason = withoutNumbers(exact);
          const key = `${packet.name}\n${cause}\n${reason}`;
          const group = groups.get(key) ?? {
            name: packet.name,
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

    redrive: (queue, filter) => changeAll('redrive', queue, filter, (letter) => revive(letter, definitionOf(queue))),
    purge: (queue, filter) => changeAll('purge', queue, filter, (letter) => letter.remove()),

    async held(queue, options) {
      const { limit = 100 } = opt.parseOptions('held', options, { limit: opt.integer(1) });
      const packets = await (backend.listHeld?.(queueNameOf(queue), limit) ?? cannot('list held jobs'));
      return packets.map((packet) => summarizeHeld(packet, queueNameOf(queue), definitionOf(queue)));
    },
    async schedules(queue) {
      const cursors = await (backend.listCursors?.(queueNameOf(queue)) ?? cannot('list schedules'));
      return cursors
        .map((text): ScheduleState => JSON.parse(text))
        .flatMap(({ name, job, cron, timezone, next }) =>
          next === null ? [] : { name, job, cron, timezone, nextAt: new Date(next) },
        )
        .sort((a, b) => +a.nextAt - +b.nextAt);
    },
    cancel: async (queue, id) =>
      backend.cancel?.(queueNameOf(queue), opt.parseValue('The id', id, opt.text)) ?? cannot('find a job by its id'),
    runNow: async (queue, id) =>
      backend.release?.(queueNameOf(queue), opt.parseValue('The id', id, opt.text)) ?? cannot('find a job by its id'),

    async pause(queue) {
      const name = queueNameOf(queue);
      // A misspelt name would make a paused queue of its own, and leave the real one running.
      if (typeof queue === 'string' && !(await backend.hasQueue(name))) {
        throw new HoldfastError(
          'invalid-option',
          `There is no queue ${name} to pause. Give its full name, with its prefix`,
        );
      }
      await backend.setPaused(name, true);
    },
    resume: async (queue) => backend.setPaused(queueNameOf(queue), false),
    isPaused: async (queue) => backend.isPaused(queueNameOf(queue)),

    planMigration: (queue) => migrate(queue, false),
    migrate: (queue) => migrate(queue, true),
  };
}
