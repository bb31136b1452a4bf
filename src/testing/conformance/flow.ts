import assert from 'node:assert/strict';
import { type Context, defineJob, handle, handleBatch, schedule } from '../../index.ts';
import { sleep } from '../../util/timers.ts';
import { type Case, upTo } from './fixture.ts';

export const flowCases: Case[] = [
  {
    name: 'a unique key is taken while its job waits, runs or is held, and free once it has ended',
    needs: ['records'],
    async run(fixture) {
      const job = fixture.job();
      const latch = fixture.latch();
      const enqueue = (n: number): Promise<string> => fixture.producer.enqueue(job, n, { unique: 'key' });
      const [id, twin] = await Promise.all([enqueue(1), enqueue(2)]);
      assert.equal(twin, id);
      await fixture.work(
        handle(job, (_, ctx) => (ctx.attempt === 1 ? latch.passed.then(() => ctx.retryAfter('1h')) : ctx.fail('no'))),
      );
      await fixture.counts(job, { running: 1 });
      assert.equal(await enqueue(3), id);
      latch.open();
      await fixture.counts(job, { held: 1 });
      assert.equal(await enqueue(4), id);
      await fixture.admin.runNow(job, id);
      assert.equal((await fixture.dead(job))[0].payload, 1);
      assert.notEqual(await enqueue(5), id);
    },
  },
  {
    name: 'debounce replaces the waiting job and moves its time, but leaves a running one alone',
    needs: ['records'],
    async run(fixture) {
      const job = fixture.job();
      const latch = fixture.latch();
      const ran: number[] = [];
      const enqueue = (n: number, wait: number): Promise<string> =>
        fixture.producer.enqueue(job, n, { debounce: { key: 'key', wait } });
      await fixture.work(handle(job, (n) => ran.push(n) && latch.passed));
      await enqueue(1, 3_600_000);
      await enqueue(2, 20);
      await fixture.until(() => ran, [2]);
      await enqueue(3, 3_600_000);
      latch.open();
      await fixture.counts(job, { held: 1 });
      await enqueue(4, 0);
      await fixture.until(() => ran, [2, 4]);
      await fixture.counts(job, {});
    },
  },
  {
    name: 'a rate limit is kept in every span, and spends no attempt',
    async run(fixture) {
      const job = fixture.job({ retry: { maxAttempts: 1 } });
      const starts: number[] = [];
      await fixture.work(handle(job, () => starts.push(Date.now()), { rateLimit: { max: 5, per: 200 } }));
      await fixture.producer.enqueueMany(job, upTo(20));
      await fixture.until(() => starts.length, 20);
      // The handler reads the clock a moment after the limiter did, which can shorten a span by that moment.
      for (const n of upTo(15)) assert.ok(Number(starts[n + 5]) - Number(starts[n]) >= 180, `too fast: ${starts}`);
    },
  },
  {
    name: 'a limited key or job does not starve the others',
    async run(fixture) {
      const limited = fixture.job<string>({ concurrency: 1 });
      const free = defineJob<string>('free', { queue: limited.queue });
      const ran: string[] = [];
      const run = (name: string): unknown => ran.push(name);
      await fixture.work([
        handle(limited, run, { rateLimit: { max: 1, per: '1h', key: (name) => name } }),
        handle(free, run),
      ]);
      await fixture.producer.enqueueMany(limited, [...upTo(200).map(() => 'busy'), 'quiet']);
      await fixture.producer.enqueue(free, 'free');
      await fixture.until(() => ran, ['busy', 'quiet', 'free']);
      await fixture.counts(limited, { held: 199 });
    },
  },
  ...[true, false].map(
    (alone): Case => ({
      name: `a deferral with pause rests the handler and then runs first, ${alone ? 'alone in' : 'sharing'} its queue`,
      needs: ['priorities'],
      async run(fixture) {
        const job = fixture.job({ concurrency: 1 });
        const ran: number[] = [];
        const times: number[] = [];
        const resting = handle(job, (n, ctx) => {
          times.push(Date.now());
          if (ran.push(n) === 1) ctx.defer(400, '429', { pause: true });
        });
        await fixture.work(alone ? resting : [resting, handle(defineJob('other', { queue: job.queue }), () => {})]);
        await fixture.producer.enqueueMany(job, upTo(30));
        await fixture.until(() => ran.length, 31);
        assert.deepEqual(ran.slice(0, 2), [0, 0]);
        assert.ok(Number(times[1]) - Number(times[0]) >= 400);
      },
    }),
  ),
  {
    name: 'jobs with one key run one at a time and in order, and other keys run beside them',
    async run(fixture) {
      const job = fixture.job({ concurrency: 4, exclusive: false });
      const latch = fixture.latch();
      const ran: number[] = [];
      await fixture.work(
        handle(job, (n) => ran.push(n) && n === 0 && latch.passed, { key: (n) => (n < 100 ? 'slow' : `key ${n}`) }),
      );
      await fixture.producer.enqueueMany(job, upTo(103));
      await fixture.until(() => ran, [0, 100, 101, 102]);
      latch.open();
      await fixture.until(() => ran.filter((n) => n < 100), upTo(100));
    },
  },
  {
    name: 'keys hold across workers, and a worker that stood by takes over',
    needs: ['storage'],
    async run(fixture) {
      const job = fixture.job();
      const ran: number[] = [];
      let running = 0;
      let most = 0;
      const run = async (n: number): Promise<void> => {
        most = Math.max(most, ++running);
        await sleep(5, ran.push(n));
        running--;
      };
      const first = await fixture.work(handle(job, run, { key: () => 'one' }));
      await fixture.producer.enqueueMany(job, upTo(100));
      await fixture.until(() => ran.length > 0, true);
      await fixture.work(handle(job, run, { key: () => 'one' }));
      await fixture.until(() => ran.length > 20, true);
      await first.stop();
      await fixture.until(() => ran, upTo(100));
      assert.equal(most, 1);
    },
  },
  {
    name: 'a key belongs to its queue, whatever the name of the job',
    async run(fixture) {
      const create = fixture.job({ exclusive: false });
      const remove = defineJob<number>('remove', { queue: create.queue });
      const latch = fixture.latch();
      const started: string[] = [];
      const run = async (_: number, ctx: Context): Promise<void> => {
        started.push(ctx.name);
        await latch.passed;
      };
      const worker = await fixture.work([create, remove].map((job) => handle(job, run, { key: String })));
      await fixture.producer.enqueue(create, 1);
      await fixture.producer.enqueue(remove, 1);
      await fixture.until(() => worker.load, { busy: 1, waiting: 1 });
      assert.deepEqual(started, ['work']);
      latch.open();
      await fixture.until(() => started, ['work', 'remove']);
    },
  },
  ...[undefined, false].map(
    (exclusive): Case => ({
      name: `a key keeps its order through pauses, rests and restarts${exclusive === false ? ' on a shared queue' : ''}`,
      async run(fixture) {
        const job = fixture.job({ exclusive, concurrency: 4 });
        const firstRuns: number[][] = [[], [], []];
        const run = async (n: number, ctx: Context): Promise<unknown> => {
          if (ctx.deferrals > 0) return;
          firstRuns[n % 3]?.push(n);
          await sleep(1);
          if (n === 100) return ctx.defer(1, 'rest', { pause: true });
          if (n === 400) return void worker.stop().then(worker.start);
          if (n % 500 !== 200) return;
          worker.pause();
          void sleep(n === 200 ? 0 : 50).then(() => worker.resume());
        };
        const worker = await fixture.work(handle(job, run, { key: (n) => `${n % 3}` }));
        await fixture.producer.enqueueMany(job, upTo(1500));
        await fixture.until(() => firstRuns.flat().length >= 1500, true);
        assert.deepEqual(
          firstRuns,
          upTo(3).map((key) => upTo(500).map((n) => 3 * n + key)),
        );
      },
    }),
  ),
  {
    name: 'a batch closes when it is full or has waited, and a bad item fails alone',
    async run(fixture) {
      const job = fixture.job();
      const batches: number[][] = [];
      await fixture.work(
        handleBatch(
          job,
          (items) => {
            batches.push(items.map(({ payload }) => payload));
            for (const { payload, ctx } of items) {
              if (payload === 1) ctx.fail('bad');
              if (payload === 2 && ctx.attempt === 1) ctx.retryAfter(1000);
            }
          },
          { size: 4, wait: 300 },
        ),
      );
      await fixture.producer.enqueueMany(job, upTo(6));
      await fixture.until(() => batches, [[0, 1, 2, 3], [4, 5], [2]]);
      assert.equal((await fixture.dead(job))[0].payload, 1);
    },
  },
  {
    name: 'several workers give one job per tick, also while they come and go',
    needs: ['schedules'],
    async run(fixture) {
      const job = fixture.job();
      const seconds: number[] = [];
      const ids = new Set<string>();
      const handler = handle(
        job,
        (_, ctx) => ids.add(ctx.id) && seconds.push(Math.floor(ctx.enqueuedAt.getTime() / 1000)),
      );
      const options = { schedules: [schedule(job, '* * * * * *', 1)] };
      const workers = await Promise.all(upTo(3).map(() => fixture.work(handler, options)));
      for (const [index, worker] of workers.entries()) {
        await fixture.until(() => seconds.length > index, true);
        await sleep(950 - (Date.now() % 1000));
        await worker.stop();
      }
      assert.deepEqual(
        seconds,
        seconds.map((_, index) => Number(seconds[0]) + index),
      );
      assert.equal(ids.size, seconds.length);
    },
  },
];
