import { AsyncLocalStorage } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { handle, handleBatch } from 'holdfast';
import { memory } from 'holdfast/memory';
import { sqlite } from 'holdfast/sqlite';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { fixture, jobOn, upTo } from '../support/fixture.ts';
import { node } from '../support/process.ts';
import { scratchFile } from '../support/scratch.ts';

test.each([
  ['memory', memory],
  ['SQLite', () => sqlite(scratchFile())],
])("on %s, none of a worker's callbacks sees the context of a request or of another job", async (_, open) => {
  const tenant = new AsyncLocalStorage();
  const seen = new Set();
  const see = (where, result) => {
    seen.add(`${where}: ${tenant.getStore()}`);
    return result;
  };
  const { producer, admin, work } = fixture(open());
  const [job, batched] = [jobOn({ concurrency: 2, timeout: 50 }), jobOn()];
  const checked = jobOn(
    { name: job.queue.name, concurrency: 2, timeout: 50 },
    { schema: z.any().refine(() => see('schema', true)) },
  );
  const run = (n, ctx) => {
    see('handler');
    tenant.enterWith(`job ${n}`);
    if (n > 0) throw new Error('no');
    ctx.signal.addEventListener('abort', () => see('abort'));
    return sleep(200);
  };
  const retry = { maxAttempts: 2, backoff: () => see('backoff', 1) };
  const log = () => see('logger');
  const worker = await tenant.run('the request that started the worker', () =>
    work(
      [handle(checked, run, { retry, key: (n) => see('key', `${n % 2}`) }), handleBatch(batched, () => see('batch'))],
      {
        middleware: [(_, __, next) => see('middleware', next)()],
        onDeadLetter: () => see('onDeadLetter'),
        logger: { info: log, warn: log, error: log },
      },
    ),
  );
  for (const event of ['started', 'done', 'retried', 'dead']) worker.on(event, () => see('listener'));
  await Promise.all(upTo(6).map((n) => tenant.run(`request ${n}`, () => producer.enqueue(n < 5 ? job : batched, n))));
  await expect.poll(() => admin.counts(job)).toMatchObject({ dead: 5 });
  const places = 'abort backoff batch handler key listener logger middleware onDeadLetter schema'.split(' ');
  await expect.poll(() => [...seen].sort()).toEqual(places.map((where) => `${where}: undefined`));
});

test('nor the context of the request in which holdfast was first loaded', async () => {
  const script = `const tenant = new (require('node:async_hooks').AsyncLocalStorage)();
    tenant.run('first request', async () => {
      const { defineMessage, handle } = require('holdfast');
      const message = defineMessage('m');
      const t = require('holdfast/testing').createHarness({ handlers: [handle(message, () => console.log(tenant.getStore()))] });
      await t.producer.enqueue(message, 1);
      await t.drain();
      await t.close();
    });`;
  expect(await node(['-e', script]).ended).toMatchObject({ code: 0, stdout: 'undefined\n' });
});
