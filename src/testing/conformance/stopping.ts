import assert from 'node:assert/strict';
import { type Context, handle } from '../../index.ts';
import { sleep } from '../../util/timers.ts';
import { type Case, upTo } from './fixture.ts';

export const stoppingCases: Case[] = [
  {
    name: 'stop waits for running jobs, and hands back the rest at no cost in attempts',
    async run(fixture) {
      const job = fixture.job({ concurrency: 2, prefetch: 6 });
      const latch = fixture.latch();
      const ran: number[][] = [];
      const worker = await fixture.work(handle(job, (n, ctx) => ran.push([n, ctx.attempt]) && latch.passed));
      await fixture.producer.enqueueMany(job, upTo(10));
      await fixture.until(() => ran.length, 2);
      const stopping = worker.stop();
      assert.equal(await Promise.race([stopping, sleep(50, 'waiting')]), 'waiting');
      latch.open();
      await stopping;
      assert.equal(ran.length, 2);
      await fixture.counts(job, { ready: 8 });
      await worker.start();
      await fixture.until(
        () => ran.toSorted(),
        upTo(10).map((n) => [n, 1]),
      );
    },
  },
  {
    name: 'a backend that is closed under a running worker says so',
    async run(fixture) {
      const job = fixture.job();
      const latch = fixture.latch();
      const problems: string[] = [];
      const worker = await fixture.work(handle(job, () => latch.passed));
      worker.on('problem', ({ message }) => problems.push(message));
      await fixture.producer.enqueue(job, 1);
      await fixture.until(() => worker.load.busy, 1);
      await fixture.backend.close();
      assert.match(problems.join(), /closed before the worker had stopped/);
    },
  },
  {
    name: 'at shutdownTimeout a running job is aborted and handed back',
    async run(fixture) {
      const job = fixture.job();
      const runs: Context[] = [];
      const stuck = (_: number, ctx: Context): unknown =>
        runs.push(ctx) === 1 && new Promise((_, reject) => ctx.signal.addEventListener('abort', reject));
      const worker = await fixture.work(handle(job, stuck), { shutdownTimeout: 50 });
      await fixture.producer.enqueue(job, 1);
      await fixture.until(() => runs.length, 1);
      await worker.stop();
      await fixture.counts(job, { ready: 1 });
      await worker.start();
      await fixture.until(
        () => runs.map(({ attempt, signal }) => [attempt, signal.aborted]),
        [
          [1, true],
          [1, false],
        ],
      );
    },
  },
  {
    name: 'thirty restarts cost no attempt, and make no job a crasher',
    needs: ['storage'],
    async run(fixture) {
      const job = fixture.job({ concurrency: 2, prefetch: 5, retry: { maxAttempts: 1 } });
      const latch = fixture.latch();
      const done = new Set<number>();
      let starts = 0;
      await fixture.producer.enqueueMany(job, upTo(5));
      const handler = handle(job, async (n, ctx) => {
        starts++;
        await latch.passed;
        if (!ctx.signal.aborted) done.add(n);
      });
      for (const round of upTo(30)) {
        const worker = await fixture.work(handler, { shutdownTimeout: 0 });
        await fixture.until(() => starts, 2 * (round + 1));
        await worker.stop();
      }
      latch.open();
      await fixture.work(handler);
      await fixture.until(() => done.size, 5);
      await fixture.counts(job, {});
    },
  },
  {
    name: 'two workers share a queue, and no job runs twice',
    needs: ['storage'],
    async run(fixture) {
      const job = fixture.job({ concurrency: 2 });
      const shares: number[][] = [[], []];
      for (const share of shares) await fixture.work(handle(job, (n) => sleep(5, share.push(n))));
      await fixture.producer.enqueueMany(job, upTo(200));
      await fixture.until(() => shares.flat().sort((a, b) => a - b), upTo(200));
      assert.ok(shares.every((share) => share.length > 0));
    },
  },
  {
    name: 'a closed backend refuses to enqueue',
    async run(fixture) {
      await fixture.backend.close();
      await assert.rejects(fixture.producer.enqueue(fixture.job(), 1), { code: 'closed' });
    },
  },
];
