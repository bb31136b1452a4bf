import assert from 'node:assert/strict';
import { type Context, handle } from '../../index.ts';
import { sleep } from '../../support/timers.ts';
import { type Case, upTo } from './scene.ts';

export const stoppingCases: Case[] = [
  {
    name: 'stop waits for running jobs, and hands back the rest at no cost in attempts',
    async run(scene) {
      const job = scene.job({ concurrency: 2, prefetch: 6 });
      const gate = scene.gate();
      const ran: number[][] = [];
      const worker = await scene.work(handle(job, (n, ctx) => ran.push([n, ctx.attempt]) && gate.passed));
      await scene.producer.enqueueMany(job, upTo(10));
      await scene.until(() => ran.length, 2);
      const stopping = worker.stop();
      assert.equal(await Promise.race([stopping, sleep(50, 'waiting')]), 'waiting');
      gate.open();
      await stopping;
      assert.equal(ran.length, 2);
      await scene.counts(job, { ready: 8 });
      await worker.start();
      await scene.until(
        () => ran.toSorted(),
        upTo(10).map((n) => [n, 1]),
      );
    },
  },
  {
    name: 'a backend that is closed under a running worker says so',
    async run(scene) {
      const job = scene.job();
      const gate = scene.gate();
      const problems: string[] = [];
      const worker = await scene.work(handle(job, () => gate.passed));
      worker.on('problem', ({ message }) => problems.push(message));
      await scene.producer.enqueue(job, 1);
      await scene.until(() => worker.load.busy, 1);
      await scene.backend.close();
      assert.match(problems.join(), /closed before the worker had stopped/);
    },
  },
  {
    name: 'at shutdownTimeout a running job is aborted and handed back',
    async run(scene) {
      const job = scene.job();
      const runs: Context[] = [];
      const stuck = (_: number, ctx: Context): unknown =>
        runs.push(ctx) === 1 && new Promise((_, reject) => ctx.signal.addEventListener('abort', reject));
      const worker = await scene.work(handle(job, stuck), { shutdownTimeout: 50 });
      await scene.producer.enqueue(job, 1);
      await scene.until(() => runs.length, 1);
      await worker.stop();
      await scene.counts(job, { ready: 1 });
      await worker.start();
      await scene.until(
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
    async run(scene) {
      const job = scene.job({ concurrency: 2, prefetch: 5, retry: { maxAttempts: 1 } });
      const gate = scene.gate();
      const done = new Set<number>();
      let starts = 0;
      await scene.producer.enqueueMany(job, upTo(5));
      const handler = handle(job, async (n, ctx) => {
        starts++;
        await gate.passed;
        if (!ctx.signal.aborted) done.add(n);
      });
      for (const round of upTo(30)) {
        const worker = await scene.work(handler, { shutdownTimeout: 0 });
        await scene.until(() => starts, 2 * (round + 1));
        await worker.stop();
      }
      gate.open();
      await scene.work(handler);
      await scene.until(() => done.size, 5);
      await scene.counts(job, {});
    },
  },
  {
    name: 'two workers share a queue, and no job runs twice',
    needs: ['storage'],
    async run(scene) {
      const job = scene.job({ concurrency: 2 });
      const shares: number[][] = [[], []];
      for (const share of shares) await scene.work(handle(job, (n) => sleep(5, share.push(n))));
      await scene.producer.enqueueMany(job, upTo(200));
      await scene.until(() => shares.flat().sort((a, b) => a - b), upTo(200));
      assert.ok(shares.every((share) => share.length > 0));
    },
  },
  {
    name: 'a closed backend refuses to enqueue',
    async run(scene) {
      await scene.backend.close();
      await assert.rejects(scene.producer.enqueue(scene.job(), 1), { code: 'closed' });
    },
  },
];
