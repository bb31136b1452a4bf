import assert from 'node:assert/strict';
import { once } from 'node:events';
import { defineJob, handle, type Logger } from '../../index.ts';
import { sleep } from '../../util/timers.ts';
import type { Case } from './fixture.ts';
import { numberSchema } from './schemas.ts';

function warningsTo(warnings: string[]): Logger {
  return { info() {}, error() {}, warn: (_, line) => void warnings.push(line) };
}

export const deployCases: Case[] = [
  {
    name: 'a job that an old worker cannot take waits for a new one, with one warning and at no cost in attempts',
    async run(fixture) {
      const narrow = fixture.job({}, { schema: numberSchema(10) });
      const wide = defineJob('work', { queue: narrow.queue, schema: numberSchema() });
      const added = defineJob<number>('added', { queue: narrow.queue });
      const warnings: string[] = [];
      const old = await fixture.work(
        handle(narrow, () => {}),
        { rolloutGrace: undefined, logger: warningsTo(warnings) },
      );
      await fixture.producer.enqueue(wide, 11);
      await fixture.producer.enqueue(added, 12);
      await fixture.until(() => warnings.length, 2);
      // This is long enough for the old worker to be given them again.
      await sleep(1700);
      await old.stop();
      const ran: unknown[] = [];
      await fixture.work(
        [wide, added].map((job) => handle(job, (n, ctx) => ran.push([n, ctx.attempt, ctx.deferrals, ctx.headers]))),
      );
      await fixture.until(
        () => ran.toSorted(),
        [
          [11, 1, 0, {}],
          [12, 1, 0, {}],
        ],
      );
      assert.deepEqual(
        warnings.map((line) => line.includes('rolloutGrace')),
        [true, true],
      );
    },
  },
  {
    name: 'it becomes a dead letter when the grace is over, and malformed bytes do at once',
    async run(fixture) {
      const narrow = fixture.job({}, { schema: numberSchema(10) });
      await fixture.work(
        handle(narrow, () => {}),
        { rolloutGrace: '2s' },
      );
      const sentAt = Date.now();
      await fixture.producer.enqueue(defineJob('work', { queue: narrow.queue }), 11);
      await fixture.producer.enqueue(defineJob('added', { queue: narrow.queue }), 12);
      await fixture.inject(narrow, '{');
      const [malformed, ...refused] = await fixture.dead(narrow, 3);
      assert.equal(malformed.reason, 'malformed envelope');
      assert.deepEqual(
        refused
          .map(({ payload, cause, attempt, headers, diedAt }) => [
            payload,
            cause,
            attempt,
            headers,
            +diedAt >= sentAt + 2000,
          ])
          .sort(),
        [
          [11, 'decode', 1, {}, true],
          [12, 'no-handler', 1, {}, true],
        ],
      );
    },
  },
  {
    name: 'ctx.stopping aborts as a stop begins, so that a long job can defer itself',
    async run(fixture) {
      const job = fixture.job();
      const seen: unknown[] = [];
      const worker = await fixture.work(
        handle(job, async (_, ctx) => {
          seen.push([ctx.deferrals, ctx.stopping.aborted]);
          if (ctx.deferrals > 0) return;
          await once(ctx.stopping, 'abort');
          seen.push(ctx.signal.aborted);
          ctx.defer(0);
        }),
      );
      await fixture.producer.enqueue(job, 1);
      await fixture.until(() => seen.length, 1);
      await worker.stop();
      await worker.start();
      await fixture.until(() => seen, [[0, false], false, [1, false]]);
    },
  },
  {
    name: 'a handler that is aborted at shutdownTimeout gets time to clean up',
    async run(fixture) {
      const job = fixture.job();
      const steps: string[] = [];
      const run = handle(job, async (_, ctx) => {
        steps.push('started');
        await once(ctx.signal, 'abort');
        await sleep(200);
        steps.push('cleaned up');
      });
      const worker = await fixture.work(run, { shutdownTimeout: 20 });
      await fixture.producer.enqueue(job, 1);
      await fixture.until(() => steps, ['started']);
      await worker.stop();
      assert.deepEqual(steps, ['started', 'cleaned up']);
      await fixture.counts(job, { ready: 1 });
    },
  },
];
