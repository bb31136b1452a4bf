import assert from 'node:assert/strict';
import { type Context, type DeadLetter, defineJob, FatalError, handle } from '../../index.ts';
import { sleep } from '../../util/timers.ts';
import { type Case, upTo } from './fixture.ts';

export const outcomeCases: Case[] = [
  {
    name: 'a job runs once with its payload and context, and leaves nothing behind',
    async run(fixture) {
      const job = fixture.job<{ text: string }>();
      const seen: [unknown, Context][] = [];
      await fixture.work(handle(job, (payload, ctx) => seen.push([payload, ctx])));
      const before = Date.now();
      const options = { headers: { 'X-Tenant': 'äcme' }, correlationId: 'order-17', priority: 3 };
      const id = await fixture.producer.enqueue(job, { text: 'héllo 🌍' }, options);
      await fixture.until(() => seen.length, 1);
      await fixture.counts(job, {});
      const [payload, ctx] = seen[0] as [unknown, Context];
      assert.deepEqual(payload, { text: 'héllo 🌍' });
      const counters = { attempt: 1, maxAttempts: 10, isLastAttempt: false, deferrals: 0, priority: 3 };
      assert.deepEqual({ ...ctx }, { id, name: 'work', queue: job.queue.name, correlationId: 'order-17', ...counters });
      assert.deepEqual(ctx.headers, { 'x-tenant': 'äcme' });
      assert.ok(ctx.enqueuedAt.getTime() >= before && ctx.enqueuedAt.getTime() <= Date.now());
    },
  },
  {
    name: 'every job of a bulk runs, with no more at once than the concurrency',
    async run(fixture) {
      const job = fixture.job({ concurrency: 5 });
      const ids = new Map<number, string>();
      let running = 0;
      let most = 0;
      await fixture.work(
        handle(job, async (n, ctx) => {
          most = Math.max(most, ++running);
          await sleep(1);
          running--;
          ids.set(n, ctx.id);
        }),
      );
      const enqueued = await fixture.producer.enqueueMany(job, upTo(300));
      await fixture.until(() => upTo(300).map((n) => ids.get(n)), enqueued);
      assert.equal(most, 5);
    },
  },
  {
    name: 'a job that keeps throwing gets maxAttempts deliveries and then is a dead letter',
    async run(fixture) {
      const job = fixture.job({ retry: { maxAttempts: 3, backoff: 20 } });
      const attempts: [number, boolean][] = [];
      const hooked: DeadLetter[] = [];
      const fail = (_: number, ctx: Context): never => {
        attempts.push([ctx.attempt, ctx.isLastAttempt]);
        throw new Error('no luck');
      };
      const onDeadLetter = (letter: DeadLetter): never => {
        hooked.push(letter);
        throw new Error('the hook is broken');
      };
      await fixture.work(handle(job, fail), { onDeadLetter });
      const id = await fixture.producer.enqueue(job, 7, { headers: { a: 'b' } });
      const [dead] = await fixture.dead(job);
      assert.deepEqual(attempts, [
        [1, false],
        [2, false],
        [3, true],
      ]);
      const { cause, reason, attempt, payload, headers, name } = dead;
      assert.deepEqual(
        { id: dead.id, name, cause, reason, attempt, payload, headers },
        { id, name: 'work', cause: 'exhausted', reason: 'no luck', attempt: 3, payload: 7, headers: { a: 'b' } },
      );
      assert.match(dead.stack ?? '', /^Error: no luck\n {4}at /);
      assert.deepEqual(hooked, [dead]);
    },
  },
  {
    name: 'retry, retryAfter and defer each hold a copy, and only a deferral spends no attempt',
    async run(fixture) {
      const job = fixture.job();
      const rounds: number[][] = [];
      const times: number[] = [];
      // Nothing is returned: the calls alone must decide.
      const steps = [
        (ctx: Context) => ctx.defer(150),
        (ctx: Context) => ctx.retryAfter('150ms'),
        (ctx: Context) => ctx.retry(),
      ];
      await fixture.work(
        handle(job, (_, ctx) => {
          times.push(Date.now());
          steps[rounds.push([ctx.attempt, ctx.deferrals, ctx.priority]) - 1]?.(ctx);
        }),
      );
      await fixture.producer.enqueue(job, 1, { priority: 2 });
      await fixture.until(
        () => rounds,
        [
          [1, 0, 2],
          [1, 1, 10],
          [2, 1, 2],
          [3, 1, 2],
        ],
      );
      const [first = 0, second = 0, third = 0] = times;
      assert.ok(second - first >= 150 && third - second >= 150, `came back early: ${times}`);
      await fixture.counts(job, {});
    },
  },
  {
    name: 'fail and FatalError make a dead letter at once, and drop makes none',
    async run(fixture) {
      const job = fixture.job<string>({ concurrency: 1 });
      await fixture.work(
        handle(job, (how, ctx) => {
          if (how === 'throw') throw new FatalError('thrown');
          return how === 'fail' ? ctx.fail('failed') : ctx.drop('dropped');
        }),
      );
      await fixture.producer.enqueueMany(job, ['drop', 'fail', 'throw']);
      const dead = await fixture.dead(job, 2);
      assert.deepEqual(
        dead.map(({ cause, reason, attempt }) => [cause, reason, attempt]),
        [
          ['fatal', 'failed', 1],
          ['fatal', 'thrown', 1],
        ],
      );
    },
  },
  {
    name: 'a timeout aborts the signal and spends an attempt, and the late result changes nothing',
    async run(fixture) {
      const job = fixture.job({ timeout: 50, retry: { maxAttempts: 2, backoff: 0 } });
      const latch = fixture.latch();
      const signals: AbortSignal[] = [];
      await fixture.work(
        handle(job, async (_, ctx) => {
          signals.push(ctx.signal);
          await latch.passed;
          if (ctx.attempt === 1) throw new Error('late');
        }),
      );
      await fixture.producer.enqueue(job, 1);
      await fixture.dead(job);
      latch.open();
      const [dead] = await fixture.dead(job);
      assert.match(dead.reason, /timed out after 50 ms/);
      assert.deepEqual(
        signals.map(({ aborted }) => aborted),
        [true, true],
      );
    },
  },
  {
    name: 'a huge error on every attempt is cut, and its dead letter can be read',
    async run(fixture) {
      const job = fixture.job({ retry: { maxAttempts: 20, backoff: 0 } });
      await fixture.work(handle(job, () => Promise.reject(new Error('ü\n'.repeat(100_000)))));
      await fixture.producer.enqueue(job, 1);
      const [dead] = await fixture.dead(job);
      assert.deepEqual([dead.attempt, dead.reason.length], [20, 1000]);
    },
  },
  {
    name: 'an unknown job and a broken body are kept with their bytes, and the next job runs',
    async run(fixture) {
      const job = fixture.job({ concurrency: 1 });
      const ran: number[] = [];
      await fixture.work(handle(job, (n) => ran.push(n)));
      const garbage = Uint8Array.of(0x7b, 0xff, 0x00);
      await fixture.producer.enqueue(defineJob('other', { queue: job.queue }), 'kept');
      await fixture.inject(job, garbage);
      await fixture.producer.enqueue(job, 3);
      const dead = await fixture.dead(job, 2);
      const [broken, unknown] = dead.sort((a, b) => a.cause.localeCompare(b.cause));
      assert.deepEqual([unknown?.cause, unknown?.name, unknown?.payload], ['no-handler', 'other', 'kept']);
      assert.deepEqual([broken.cause, broken.reason, [...broken.body]], ['decode', 'malformed envelope', [...garbage]]);
      await fixture.until(() => ran, [3]);
    },
  },
  {
    name: 'a job that has waited for longer than messageTtl does not run',
    async run(fixture) {
      const job = fixture.job({ messageTtl: 200, concurrency: 1, prefetch: 1 });
      const ran: number[] = [];
      await fixture.work(
        handle(job, async (n) => {
          ran.push(n);
          if (n === 0) await sleep(500);
        }),
      );
      await fixture.producer.enqueueMany(job, [0, 1]);
      await fixture.producer.enqueue(job, 2, { delay: 700 });
      await fixture.until(() => ran, [0, 2]);
    },
    needs: ['storage'],
  },
];
