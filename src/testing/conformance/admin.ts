import assert from 'node:assert/strict';
import { defineMessage, handle } from '../../index.ts';
import { sleep } from '../../util/timers.ts';
import { type Case, upTo } from './fixture.ts';

export const adminCases: Case[] = [
  {
    name: 'counts tell ready, running, held and dead apart',
    needs: ['storage'],
    async run(fixture) {
      const job = fixture.job({ concurrency: 1, prefetch: 1 });
      const latch = fixture.latch();
      await fixture.counts(job, {});
      await fixture.producer.enqueueMany(job, upTo(5));
      await fixture.producer.enqueueMany(job, [8, 9], { delay: '1h' });
      await fixture.work(handle(job, (n, ctx) => (n === 0 ? ctx.fail('no') : latch.passed)));
      await fixture.counts(job, { ready: 3, running: 1, held: 2, dead: 1 });
    },
  },
  {
    name: 'dead letters can be filtered, grouped, redriven and purged, and looking leaves them in order',
    async run(fixture) {
      const job = fixture.job({ concurrency: 1 });
      const { admin } = fixture;
      const ran: number[] = [];
      let fixed = false;
      await fixture.work(handle(job, (n, ctx) => (fixed ? ran.push(n) : ctx.fail(n % 2 ? `odd number ${n}` : 'even'))));
      const ids = await fixture.producer.enqueueMany(job, upTo(5));
      await fixture.dead(job, 5);
      const payloads = async (options = {}): Promise<unknown[]> =>
        (await admin.dead(job, options)).map(({ payload }) => payload);
      assert.deepEqual(await payloads({ offset: 1, limit: 2 }), [1, 2]);
      assert.deepEqual(await payloads({ reason: 'odd number #' }), [1, 3]);
      assert.deepEqual(await payloads({ name: 'work', cause: 'fatal', newerThan: '1h' }), upTo(5));
      for (const none of [
        { name: 'other' },
        { cause: 'decode' },
        { olderThan: '1h' },
        { diedBy: new Date(0) },
        { ids: [] },
      ])
        assert.deepEqual(await payloads(none), []);
      assert.deepEqual(
        (await admin.deadGroups(job)).map(({ reason, count }) => [reason, count]),
        [
          ['even', 3],
          ['odd number #', 2],
        ],
      );

      fixed = true;
      assert.equal(await admin.redrive(job, { ids: ids.slice(1, 2) }), 1);
      assert.equal(await admin.purge(job, { reason: 'even' }), 3);
      assert.deepEqual(await payloads(), [3]);
      assert.equal(await admin.redrive(job.queue.name), 1);
      await fixture.until(() => ran, [1, 3]);
      await fixture.counts(job, {});
    },
  },
  {
    name: 'a redrive starts the attempts again, for a job and for a message',
    async run(fixture) {
      const retry = { maxAttempts: 5, backoff: 20 };
      const both = [fixture.job({ retry }), defineMessage<number>(`${fixture.prefix}.message`, { retry })];
      const attempts: Record<string, number[]> = {};
      const handlers = both.map((definition) =>
        handle(definition, (_, ctx) => {
          attempts[ctx.queue] = [...(attempts[ctx.queue] ?? []), ctx.attempt];
          assert.equal(ctx.headers['x-death-reason'], undefined);
          ctx.retry('again');
        }),
      );
      await fixture.work(handlers);
      for (const definition of both) {
        await fixture.producer.enqueue(definition, 1);
        await fixture.dead(definition);
        assert.equal(await fixture.admin.redrive(definition), 1);
        await fixture.until(() => attempts[definition.queue.name], [1, 2, 3, 4, 5, 1, 2, 3, 4, 5]);
        assert.equal((await fixture.dead(definition))[0].reason, 'again');
      }
    },
  },
  {
    name: 'thousands of dead letters can be read by several at once, and their redrive ends even if every job dies again at once',
    async run(fixture) {
      const job = fixture.job({ concurrency: 100 });
      let runs = 0;
      await fixture.work(handle(job, (_, ctx) => ctx.fail(`run ${++runs}`)));
      await fixture.producer.enqueueMany(job, upTo(2500));
      await fixture.counts(job, { dead: 2500 });
      const readers = await Promise.all(upTo(3).map(() => fixture.admin.dead(job, { limit: Infinity })));
      assert.deepEqual(
        readers.map(({ length }) => length),
        [2500, 2500, 2500],
      );
      assert.equal(await fixture.admin.redrive(job), 2500);
      await fixture.until(() => runs, 5000);
      await fixture.counts(job, { dead: 2500 });
    },
  },
  {
    name: 'a redrive and a purge of the same dead letters each report only what they changed, up to their limit',
    async run(fixture) {
      const job = fixture.job();
      const { admin } = fixture;
      const worker = await fixture.work(handle(job, (_, ctx) => ctx.fail('no')));
      await fixture.producer.enqueueMany(job, upTo(12));
      await fixture.dead(job, 12);
      await worker.stop();
      assert.equal(await admin.purge(job, { limit: 2 }), 2);
      const [redriven, purged] = await Promise.all([admin.redrive(job), admin.purge(job)]);
      assert.equal(redriven + purged, 10);
      await fixture.counts(job, { ready: redriven });
    },
  },
  {
    name: 'a paused worker starts nothing until it resumes',
    async run(fixture) {
      const job = fixture.job();
      const ran: number[] = [];
      const worker = await fixture.work(handle(job, (n) => ran.push(n)));
      worker.pause(job.queue);
      await fixture.producer.enqueue(job, 1);
      await sleep(200);
      assert.deepEqual(ran, []);
      worker.resume(job.queue);
      await fixture.until(() => ran, [1]);
    },
  },
  {
    name: 'a queue that the admin paused stays paused for a new worker',
    async run(fixture) {
      const job = fixture.job();
      const ran: number[] = [];
      await fixture.admin.pause(job);
      await fixture.work(handle(job, (n) => ran.push(n)));
      await fixture.producer.enqueue(job, 1);
      await sleep(200);
      assert.deepEqual([ran.length, await fixture.admin.isPaused(job)], [0, true]);
      await fixture.admin.resume(job);
      await fixture.until(() => ran, [1]);
      assert.equal(await fixture.admin.isPaused(job), false);
    },
  },
  {
    name: 'the admin also pauses the jobs that a worker has read ahead',
    async run(fixture) {
      const job = fixture.job({ exclusive: false });
      const latch = fixture.latch();
      const ran: number[] = [];
      const worker = await fixture.work(handle(job, (n) => ran.push(n) && latch.passed, { key: () => 'one' }));
      await fixture.producer.enqueueMany(job, upTo(20));
      await fixture.until(() => worker.load.waiting, 19);
      await fixture.admin.pause(job);
      await fixture.until(() => worker.load.waiting, 0);
      latch.open();
      await fixture.counts(job, { ready: 19 });
      assert.deepEqual(ran, [0]);
    },
  },
  {
    name: 'a waiting or held job can be listed, cancelled or run now',
    needs: ['lookup', 'storage'],
    async run(fixture) {
      const job = fixture.job<string>();
      const { admin, producer } = fixture;
      const ready = await producer.enqueue(job, 'ready');
      const later = await producer.enqueue(job, 'later', { delay: '1825d' });
      const soon = await producer.enqueue(job, 'soon', { delay: '1h' });
      assert.deepEqual(
        (await admin.held(job)).map(({ payload }) => payload),
        ['soon', 'later'],
      );
      assert.deepEqual(
        [await admin.runNow(job, ready), await admin.cancel(job, ready), await admin.cancel(job, ready)],
        [false, true, false],
      );
      assert.deepEqual([await admin.cancel(job, soon), await admin.runNow(job, later)], [true, true]);
      const ran: string[] = [];
      await fixture.work(handle(job, (name) => ran.push(name)));
      await fixture.until(() => ran, ['later']);
      await fixture.counts(job, {});
    },
  },
];
