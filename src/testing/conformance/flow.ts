import assert from 'node:assert/strict';
import { type Context, defineJob, handle, handleBatch, schedule } from '../../index.ts';
import { sleep } from '../../support/timers.ts';
import { type Case, upTo } from './scene.ts';

export const flowCases: Case[] = [
  {
    name: 'a unique key is taken while its job waits, runs or is held, and free once it has ended',
    needs: ['unique'],
    async run(scene) {
      const job = scene.job();
      const gate = scene.gate();
      const enqueue = (n: number): Promise<string> => scene.producer.enqueue(job, n, { unique: 'key' });
      const [id, twin] = await Promise.all([enqueue(1), enqueue(2)]);
      assert.equal(twin, id);
      await scene.work(
        handle(job, (_, ctx) => (ctx.attempt === 1 ? gate.passed.then(() => ctx.retryAfter('1h')) : ctx.fail('no'))),
      );
      await scene.counts(job, { running: 1 });
      assert.equal(await enqueue(3), id);
      gate.open();
      await scene.counts(job, { held: 1 });
      assert.equal(await enqueue(4), id);
      await scene.admin.runNow(job, id);
      assert.equal((await scene.dead(job))[0].payload, 1);
      assert.notEqual(await enqueue(5), id);
    },
  },
  {
    name: 'debounce replaces the waiting job and moves its time, but leaves a running one alone',
    needs: ['unique'],
    async run(scene) {
      const job = scene.job();
      const gate = scene.gate();
      const ran: number[] = [];
      const enqueue = (n: number, wait: number): Promise<string> =>
        scene.producer.enqueue(job, n, { debounce: { key: 'key', wait } });
      await scene.work(handle(job, (n) => ran.push(n) && gate.passed));
      await enqueue(1, 3_600_000);
      await enqueue(2, 20);
      await scene.until(() => ran, [2]);
      await enqueue(3, 3_600_000);
      gate.open();
      await scene.counts(job, { held: 1 });
      await enqueue(4, 0);
      await scene.until(() => ran, [2, 4]);
      await scene.counts(job, {});
    },
  },
  {
    name: 'a rate limit is kept in every span, and spends no attempt',
    async run(scene) {
      const job = scene.job({ retry: { maxAttempts: 1 } });
      const starts: number[] = [];
      await scene.work(handle(job, () => starts.push(Date.now()), { rateLimit: { max: 5, per: 200 } }));
      await scene.producer.enqueueMany(job, upTo(20));
      await scene.until(() => starts.length, 20);
      // The handler reads the clock a moment after the limiter did, which can shorten a span by that moment.
      for (const n of upTo(15)) assert.ok(Number(starts[n + 5]) - Number(starts[n]) >= 180, `too fast: ${starts}`);
    },
  },
  {
    name: 'a limited key or job does not starve the others',
    async run(scene) {
      const limited = scene.job<string>({ concurrency: 1 });
      const free = defineJob<string>('free', { queue: limited.queue });
      const ran: string[] = [];
      const run = (name: string): unknown => ran.push(name);
      await scene.work([
        handle(limited, run, { rateLimit: { max: 1, per: '1h', key: (name) => name } }),
        handle(free, run),
      ]);
      await scene.producer.enqueueMany(limited, [...upTo(200).map(() => 'busy'), 'quiet']);
      await scene.producer.enqueue(free, 'free');
      await scene.until(() => ran, ['busy', 'quiet', 'free']);
      await scene.counts(limited, { held: 199 });
    },
  },
  ...[true, false].map(
    (alone): Case => ({
      name: `a deferral with pause rests the handler and then runs first, ${alone ? 'alone in' : 'sharing'} its queue`,
      needs: ['priorities'],
      async run(scene) {
        const job = scene.job({ concurrency: 1 });
        const ran: number[] = [];
        const times: number[] = [];
        const resting = handle(job, (n, ctx) => {
          times.push(Date.now());
          if (ran.push(n) === 1) ctx.defer(400, '429', { pause: true });
        });
        await scene.work(alone ? resting : [resting, handle(defineJob('other', { queue: job.queue }), () => {})]);
        await scene.producer.enqueueMany(job, upTo(30));
        await scene.until(() => ran.length, 31);
        assert.deepEqual(ran.slice(0, 2), [0, 0]);
        assert.ok(Number(times[1]) - Number(times[0]) >= 400);
      },
    }),
  ),
  {
    name: 'jobs with one key run one at a time and in order, and other keys run beside them',
    async run(scene) {
      const job = scene.job({ concurrency: 4, exclusive: false });
      const gate = scene.gate();
      const ran: number[] = [];
      await scene.work(
        handle(job, (n) => ran.push(n) && n === 0 && gate.passed, { key: (n) => (n < 100 ? 'slow' : `key ${n}`) }),
      );
      await scene.producer.enqueueMany(job, upTo(103));
      await scene.until(() => ran, [0, 100, 101, 102]);
      gate.open();
      await scene.until(() => ran.filter((n) => n < 100), upTo(100));
    },
  },
  {
    name: 'keys hold across workers, and a worker that stood by takes over',
    needs: ['exclusive', 'storage'],
    async run(scene) {
      const job = scene.job();
      const ran: number[] = [];
      let running = 0;
      let most = 0;
      const run = async (n: number): Promise<void> => {
        most = Math.max(most, ++running);
        await sleep(5, ran.push(n));
        running--;
      };
      const first = await scene.work(handle(job, run, { key: () => 'one' }));
      await scene.producer.enqueueMany(job, upTo(100));
      await scene.until(() => ran.length > 0, true);
      await scene.work(handle(job, run, { key: () => 'one' }));
      await scene.until(() => ran.length > 20, true);
      await first.stop();
      await scene.until(() => ran, upTo(100));
      assert.equal(most, 1);
    },
  },
  {
    name: 'a key belongs to its queue, whatever the name of the job',
    async run(scene) {
      const create = scene.job({ exclusive: false });
      const remove = defineJob<number>('remove', { queue: create.queue });
      const gate = scene.gate();
      const started: string[] = [];
      const run = async (_: number, ctx: Context): Promise<void> => {
        started.push(ctx.name);
        await gate.passed;
      };
      const worker = await scene.work([create, remove].map((job) => handle(job, run, { key: String })));
      await scene.producer.enqueue(create, 1);
      await scene.producer.enqueue(remove, 1);
      await scene.until(() => worker.load, { busy: 1, waiting: 1 });
      assert.deepEqual(started, ['work']);
      gate.open();
      await scene.until(() => started, ['work', 'remove']);
    },
  },
  ...[undefined, false].map(
    (exclusive): Case => ({
      name: `a key keeps its order through pauses, rests and restarts${exclusive === false ? ' on a shared queue' : ''}`,
      async run(scene) {
        const job = scene.job({ exclusive, concurrency: 4 });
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
        const worker = await scene.work(handle(job, run, { key: (n) => `${n % 3}` }));
        await scene.producer.enqueueMany(job, upTo(1500));
        await scene.until(() => firstRuns.flat().length >= 1500, true);
        assert.deepEqual(
          firstRuns,
          upTo(3).map((key) => upTo(500).map((n) => 3 * n + key)),
        );
      },
    }),
  ),
  {
    name: 'a batch closes when it is full or has waited, and a bad item fails alone',
    async run(scene) {
      const job = scene.job();
      const batches: number[][] = [];
      await scene.work(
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
      await scene.producer.enqueueMany(job, upTo(6));
      await scene.until(() => batches, [[0, 1, 2, 3], [4, 5], [2]]);
      assert.equal((await scene.dead(job))[0].payload, 1);
    },
  },
  {
    name: 'several workers give one job per tick, also while they come and go',
    needs: ['schedules'],
    async run(scene) {
      const job = scene.job();
      const seconds: number[] = [];
      const ids = new Set<string>();
      const handler = handle(
        job,
        (_, ctx) => ids.add(ctx.id) && seconds.push(Math.floor(ctx.enqueuedAt.getTime() / 1000)),
      );
      const options = { schedules: [schedule(job, '* * * * * *', 1)] };
      const workers = await Promise.all(upTo(3).map(() => scene.work(handler, options)));
      for (const [index, worker] of workers.entries()) {
        await scene.until(() => seconds.length > index, true);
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
