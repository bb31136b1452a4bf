import assert from 'node:assert/strict';
import { defineJob, handle, type JobFilter, type Schema } from '../../index.ts';
import { sleep } from '../../util/timers.ts';
import { type Case, upTo } from './fixture.ts';
import { numberSchema } from './schemas.ts';

export const recordCases: Case[] = [
  {
    name: "a job's record follows it through its states, and lists its attempts with their errors",
    needs: ['records'],
    async run(fixture) {
      const { admin, producer } = fixture;
      const job = fixture.job({ retry: { backoff: '1h' } });
      const id = await producer.enqueue(job, 7, { priority: 2 });
      const stateOf = async (): Promise<unknown> => (await admin.job(id))?.state;
      assert.equal(await stateOf(), 'ready');
      const latch = fixture.latch();
      await fixture.work(
        handle(job, async (_, ctx) => {
          if (ctx.attempt === 1) throw new Error('not yet');
          ctx.progress({ percent: 40 });
          await latch.passed;
          ctx.progress({ percent: 100 });
        }),
      );
      await fixture.until(stateOf, 'held');
      await admin.runNow(job, id);
      await fixture.until(async () => (await admin.job(id))?.progress, { percent: 40 });
      assert.equal(await stateOf(), 'running');
      const worker = (await admin.workers()).find(({ queues }) => queues.includes(job.queue.name));
      assert.deepEqual([worker?.pid, worker?.running.map((running) => running.id)], [process.pid, [id]]);
      latch.open();
      await fixture.until(stateOf, 'done');

      const { name, queue, payload, attempt, priority, progress, attempts = [] } = (await admin.job(id)) ?? {};
      assert.deepEqual(
        [name, queue, payload, attempt, priority, progress],
        ['work', job.queue.name, 7, 2, 2, { percent: 100 }],
      );
      assert.deepEqual(
        attempts.map(({ outcome, reason }) => [outcome, reason]),
        [
          ['retry', 'not yet'],
          ['done', undefined],
        ],
      );
      assert.match(attempts[0]?.stack ?? '', /^Error: not yet\n {4}at /);
      assert.equal(attempts[1]?.worker, `${worker?.host}:${process.pid}`);
      assert.equal(await admin.job('no such id'), undefined);
    },
  },
  {
    name: 'a record keeps the last twenty attempts, also through a redrive',
    needs: ['records'],
    async run(fixture) {
      const job = fixture.job({ retry: { maxAttempts: 12, backoff: 0 } });
      let runs = 0;
      await fixture.work(handle(job, (_, ctx) => ctx.retry(`run ${++runs}`)));
      const id = await fixture.producer.enqueue(job, 1);
      await fixture.dead(job);
      await fixture.admin.redrive(job);
      await fixture.until(() => runs, 24);
      await fixture.dead(job);
      const { state, reason, attempts = [] } = (await fixture.admin.job(id)) ?? {};
      assert.deepEqual([state, reason, attempts.at(-1)?.outcome], ['dead', 'run 24', 'fail']);
      assert.deepEqual(
        attempts.map((attempt) => attempt.reason),
        upTo(20).map((n) => `run ${n + 5}`),
      );
    },
  },
  {
    name: 'result gives what the handler returned, or says how the job ended',
    needs: ['records'],
    async run(fixture) {
      const { producer, admin } = fixture;
      const { queue } = fixture.job();
      const job = defineJob('double', { queue, schema: numberSchema(), result: numberSchema(100) });
      const ids = await producer.enqueueMany(job, [1, 2, 3, 99]);
      const waiting = await producer.enqueue(job, 5, { delay: '1h' });
      const first = producer.result(job, ids[0] as string);
      await fixture.work(
        handle(job, (n, ctx) => {
          if (n === 2) return ctx.fail('two is refused');
          return n === 3 ? ctx.drop('three is odd') : 2 * n;
        }),
      );
      assert.deepEqual([await first, await producer.result(job, ids[0] as string)], [2, 2]);
      assert.equal((await admin.job(ids[0] as string))?.result, 2);
      for (const [index, message] of [
        /dead: two is refused/,
        /dropped: three is odd/,
        /its result is not valid/,
      ].entries())
        await assert.rejects(producer.result(job, ids[index + 1] as string), { code: 'job-failed', message });
      await assert.rejects(producer.result(job, waiting, { timeout: 30 }), { code: 'timeout' });
      await assert.rejects(producer.result(job, waiting, { signal: AbortSignal.timeout(30) }), {
        name: 'TimeoutError',
      });
      await admin.cancel(job, waiting);
      await assert.rejects(producer.result(job, waiting), { code: 'job-failed', message: /cancelled/ });
      await assert.rejects(producer.result(job, 'no such id'), { code: 'unknown-job' });
    },
  },
  {
    name: 'cancelling a running job aborts its signal and frees its unique key, and no retry or event follows',
    needs: ['records'],
    async run(fixture) {
      const { admin, producer } = fixture;
      const job = fixture.job();
      const signals: AbortSignal[] = [];
      const events: string[] = [];
      const worker = await fixture.work(
        handle(job, async (_, ctx) => {
          signals.push(ctx.signal);
          await sleep(60_000, undefined, { signal: ctx.signal });
        }),
      );
      for (const name of ['done', 'retried', 'dead', 'problem'] as const) worker.on(name, () => events.push(name));
      const id = await producer.enqueue(job, 1, { unique: 'key' });
      await fixture.until(() => signals.length, 1);
      assert.deepEqual([await admin.cancel(job, id), await admin.cancel(job, id)], [true, false]);
      await fixture.until(() => signals[0]?.reason?.code, 'cancelled');
      await fixture.until(() => worker.load, { busy: 0, waiting: 0 });
      await fixture.counts(job, {});
      const { state, attempts = [] } = (await admin.job(id)) ?? {};
      assert.deepEqual([state, attempts.map(({ outcome }) => outcome), events], ['cancelled', ['cancelled'], []]);
      assert.notEqual(await producer.enqueue(job, 2, { unique: 'key', delay: '1h' }), id);
    },
  },
  {
    name: 'jobs are listed in pages, by state, name and text',
    needs: ['records'],
    async run(fixture) {
      const { admin, producer } = fixture;
      const job = fixture.job<number | string>({ concurrency: 1 });
      const other = defineJob('other', { queue: job.queue });
      const ids = await producer.enqueueMany(job, upTo(250));
      const worker = await fixture.work(
        handle(job, (n, ctx) => Number(n) % 50 === 0 && ctx.fail(`Mailbox ${n} is full`)),
      );
      await fixture.counts(job, { dead: 5 });
      await worker.stop();
      await producer.enqueue(other, 'say "Hello"');
      await producer.enqueue(job, 'urgent', { priority: 1 });
      for (const hours of [2, 1]) await producer.enqueue(job, `${hours}h`, { delay: `${hours}h` });

      async function payloads(filter: JobFilter): Promise<unknown[]> {
        const all: unknown[] = [];
        for (let after: string | undefined; ; ) {
          const page = await admin.jobs(job, {
            limit: filter.state === 'done' || !filter.state ? 60 : 1,
            ...filter,
            after,
          });
          if (page.length === 0) return all;
          all.push(...page.map(({ payload }) => payload));
          after = page.at(-1)?.id;
        }
      }
      const newestFirst = upTo(250).reverse();
      assert.deepEqual(await payloads({}), ['1h', '2h', 'urgent', 'say "Hello"', ...newestFirst]);
      assert.deepEqual(
        await payloads({ state: 'done' }),
        newestFirst.filter((n) => n % 50 !== 0),
      );
      assert.deepEqual(await payloads({ state: 'dead' }), [200, 150, 100, 50, 0]);
      assert.deepEqual(await payloads({ state: 'ready' }), ['urgent', 'say "Hello"']);
      assert.deepEqual(await payloads({ state: 'held' }), ['1h', '2h']);
      assert.deepEqual(await payloads({ name: 'other' }), ['say "Hello"']);
      assert.deepEqual(await payloads({ search: 'say "hello' }), ['say "Hello"']);
      assert.deepEqual(await payloads({ search: 'mailbox 15' }), [150]);
      assert.deepEqual(await payloads({ search: ids[17] }), [17]);

      const last = (await admin.jobs(job, { state: 'dead', limit: 2 }))[1]?.id as string;
      await admin.purge(job, { ids: [last] });
      assert.deepEqual(
        (await admin.jobs(job, { state: 'dead', after: last })).map(({ payload }) => payload),
        [100, 50, 0],
      );
      await assert.rejects(admin.jobs(job, { after: 'no such id' }), { code: 'unknown-job' });
    },
  },
  {
    name: 'a record stays for its keep, and by default only among the newest ten thousand',
    needs: ['records'],
    async run(fixture) {
      const { admin, producer } = fixture;
      const plain = fixture.job({ concurrency: 100 });
      const { queue } = plain;
      const result: Schema<unknown> = numberSchema();
      const others = [
        defineJob('none', { queue, keep: 0 }),
        defineJob('brief', { queue, keep: 500 }),
        defineJob('kept', { queue, result }),
      ];
      const ids: string[] = [];
      for (const job of [...others, plain]) ids.push(await producer.enqueue(job, 1));
      const dead = await producer.enqueue(plain, -1);
      await fixture.work([
        ...others.map((job) => handle(job, () => 1)),
        handle(plain, (n, ctx) => n < 0 && ctx.fail('no')),
      ]);
      await fixture.counts(plain, { dead: 1 });
      const known = (): Promise<boolean[]> =>
        Promise.all([...ids, dead].map(async (id) => (await admin.job(id)) !== undefined));
      await fixture.until(known, [false, false, true, true, true]);
      await producer.enqueueMany(plain, upTo(10_500));
      await fixture.counts(plain, { dead: 1 });
      await fixture.until(known, [false, false, true, false, true]);
      await fixture.until(async () => (await admin.jobs(plain, { state: 'done', limit: Infinity })).length, 10_001);
    },
  },
  {
    name: 'a backend without records refuses their calls, and a handler that makes one is a dead letter at once',
    needs: ['no-records'],
    async run(fixture) {
      const { admin } = fixture;
      const job = fixture.job();
      await fixture.work(handle(job, (_, ctx) => ctx.progress(1)));
      const refusal = { code: 'unsupported', message: /sqlite/ };
      const calls = [admin.job('id'), admin.jobs(job), admin.workers(), fixture.producer.result(job, 'id')];
      await Promise.all(calls.map((call) => assert.rejects(call, refusal)));
      await fixture.producer.enqueue(job, 1);
      const [dead] = await fixture.dead(job);
      assert.deepEqual([dead.cause, dead.attempt], ['fatal', 1]);
      assert.match(dead.reason, /cannot store a job's progress/);
    },
  },
];
