import assert from 'node:assert/strict';
import { handle } from '../../index.ts';
import { sleep } from '../../util/timers.ts';
import { type Case, type Fixture, upTo } from './fixture.ts';

/** Runs 50 slow jobs in one slot, with job -1 sent by `send` first, and tells how many ran before its last run. */
async function placeInLine(
  fixture: Fixture,
  maxPriority: number,
  send: 'defer' | 'urgent retry' | 'retry',
): Promise<number> {
  const job = fixture.job({ concurrency: 1, maxPriority });
  const ran: number[] = [];
  await fixture.work(
    handle(job, async (n, ctx) => {
      if (n === -1 && ctx.attempt + ctx.deferrals === 1) return send === 'defer' ? ctx.defer(250) : ctx.retryAfter(250);
      ran.push(n);
      await sleep(ran.includes(-1) ? 0 : 30);
    }),
  );
  await fixture.producer.enqueue(job, -1, { priority: send === 'urgent retry' ? maxPriority : 0 });
  await fixture.producer.enqueueMany(job, upTo(50));
  await fixture.until(() => ran.length, 51);
  return ran.indexOf(-1);
}

export const orderCases: Case[] = [
  {
    name: 'jobs of one priority run in the order in which they were enqueued',
    async run(fixture) {
      const job = fixture.job({ concurrency: 1 });
      const ran: number[] = [];
      await fixture.work(handle(job, (n) => ran.push(n)));
      await Promise.all(upTo(500).map((n) => fixture.producer.enqueue(job, n)));
      await fixture.until(() => ran, upTo(500));
    },
  },
  {
    name: 'a higher priority goes first',
    needs: ['storage', 'priorities'],
    async run(fixture) {
      const job = fixture.job({ concurrency: 1 });
      for (const priority of [0, 0, 0, 9]) await fixture.producer.enqueue(job, priority, { priority });
      const ran: number[] = [];
      await fixture.work(handle(job, (n) => ran.push(n)));
      await fixture.until(() => ran, [9, 0, 0, 0]);
    },
  },
  {
    name: 'a deferred job comes back ahead of the backlog',
    needs: ['priorities'],
    run: async (fixture) => assert.ok((await placeInLine(fixture, 10, 'defer')) < 40),
  },
  {
    name: 'an urgent job that failed comes back ahead of the backlog',
    needs: ['priorities'],
    run: async (fixture) => assert.ok((await placeInLine(fixture, 10, 'urgent retry')) < 40),
  },
  {
    name: 'an ordinary retry comes back behind the backlog',
    needs: ['storage'],
    run: async (fixture) => assert.equal(await placeInLine(fixture, 10, 'retry'), 50),
  },
  {
    name: 'with priorities off, a deferred job comes back in order',
    needs: ['storage'],
    run: async (fixture) => assert.equal(await placeInLine(fixture, 0, 'defer'), 50),
  },
  {
    name: 'a held job is never early, and a short delay does not wait behind a long one',
    async run(fixture) {
      const job = fixture.job<string>();
      const ran = new Map<string, number[]>();
      await fixture.work(handle(job, (name, ctx) => ran.set(name, [Date.now(), ctx.deferrals, ctx.priority])));
      const start = Date.now();
      await fixture.producer.enqueue(job, 'long', { delay: '6h' });
      await fixture.producer.enqueue(job, 'delay', { delay: 400 });
      await fixture.producer.enqueue(job, 'runAt', { runAt: new Date(start + 400) });
      await fixture.producer.defer(job, 'defer', '400ms');
      await fixture.until(() => [...ran.keys()].sort(), ['defer', 'delay', 'runAt']);
      for (const [name, [time = 0]] of ran) assert.ok(time >= start + 400, `${name} ran after ${time - start} ms`);
      assert.deepEqual(
        [ran.get('delay')?.slice(1), ran.get('defer')?.slice(1)],
        [
          [0, 0],
          [1, 10],
        ],
      );
    },
  },
  {
    name: 'held jobs come back on time while others of a higher priority keep being held',
    async run(fixture) {
      const job = fixture.job<string>({ concurrency: 50 });
      let retried = 0;
      let polls = 0;
      await fixture.work(
        handle(job, (kind, ctx) => {
          if (kind === 'retry') return ctx.attempt === 1 ? ctx.retryAfter(500) : retried++;
          polls++;
          return retried < 60 && ctx.defer(500);
        }),
      );
      await fixture.producer.enqueue(job, 'poll');
      await sleep(250);
      await fixture.producer.enqueue(job, 'poll');
      for (const priority of [0, 3, 7]) await fixture.producer.enqueueMany(job, Array(20).fill('retry'), { priority });
      await fixture.until(() => retried, 60);
      // Behind the deferrals, one retry would get out for every two polls.
      assert.ok(polls < 40, `the retries took ${polls} polls`);
    },
  },
  {
    name: 'jobs that were read ahead go to another worker when the handlers turn slow',
    needs: ['storage'],
    async run(fixture) {
      const job = fixture.job({ concurrency: 1 });
      const latch = fixture.latch();
      const ran = new Set<number>();
      await fixture.producer.enqueueMany(job, upTo(301));
      await fixture.work(handle(job, (n) => ran.add(n).size > 300 && latch.passed));
      await fixture.until(() => ran.size, 301);
      await fixture.producer.enqueueMany(job, upTo(600).slice(301));
      await fixture.work(handle(job, (n) => ran.add(n)));
      // A broker may leave a job or two with the blocked worker.
      await fixture.until(() => ran.size >= 598, true);
    },
  },
];
