// The system's clock is set back and forward under running workers. Only dates may follow it.
import { setTimeout as sleep } from 'node:timers/promises';
import { handle, handleBatch, schedule } from 'holdfast';
import { memory } from 'holdfast/memory';
import { rabbitmq } from 'holdfast/rabbitmq';
import { sqlite } from 'holdfast/sqlite';
import { describe, expect, onTestFinished, test } from 'vitest';
import { QUICK, url, withoutBroker } from '../backends/rabbitmq/support.ts';
import { fixture, jobOn, upTo } from '../support/fixture.ts';
import { needing } from '../support/needs.ts';
import { scratchFile } from '../support/scratch.ts';

const HOUR = 3_600_000;
const realNow = Date.now;

function setClock(offset) {
  Date.now = () => realNow() + offset;
  onTestFinished(() => {
    Date.now = realNow;
  });
}

function spansAreSteady(open) {
  test('a delay and a backoff end on time when the clock is set back, and not early', async () => {
    const { producer, work } = fixture(open());
    const job = jobOn();
    const waited = new Map();
    const start = performance.now();
    const worker = await work(
      handle(job, (name, ctx) =>
        name === 'retry' && ctx.attempt === 1 ? ctx.retryAfter(500) : waited.set(name, performance.now() - start),
      ),
    );
    const retried = new Promise((resolve) => worker.on('retried', resolve));
    await Promise.all([producer.enqueue(job, 'delay', { delay: 500 }), producer.enqueue(job, 'retry'), retried]);
    setClock(-HOUR);
    await expect.poll(() => waited.size).toBe(2);
    expect(Math.min(...waited.values())).toBeGreaterThanOrEqual(499);
  });

  test('a rate limit, a batch and a rest go on when the clock is set back', async () => {
    const { producer, work } = fixture(open());
    const [limited, batched, resting] = upTo(3).map(() => jobOn());
    const done = [];
    const worker = await work([
      handle(limited, () => {}, { rateLimit: { max: 1, per: 400 } }),
      handleBatch(batched, () => {}, { wait: 400 }),
      handle(resting, (_, ctx) => ctx.deferrals === 0 && ctx.defer(400, 'busy', { pause: true })),
    ]);
    worker.on('done', ({ payload }) => done.push(payload));
    const deferred = new Promise((resolve) => worker.on('deferred', resolve));
    await Promise.all([
      producer.enqueueMany(limited, [1, 2]),
      producer.enqueue(batched, 3),
      producer.enqueue(resting, 4),
    ]);
    await deferred;
    setClock(-HOUR);
    await expect.poll(() => done.toSorted()).toEqual([1, 2, 3, 4]);
  });

  test('a schedule goes on after the clock has been a year ahead, in the same worker and in the next', async () => {
    const { work } = fixture(open());
    const job = jobOn();
    const years = [];
    const handler = handle(job, (_, ctx) => years.push(Math.round((ctx.enqueuedAt - realNow()) / (8760 * HOUR))));
    const worker = await work(handler, { schedules: [schedule(job, '* * * * * *', null)] });
    for (const restart of [false, true]) {
      setClock(8760 * HOUR);
      await expect.poll(() => years.at(-1)).toBe(1);
      if (restart) await worker.stop();
      setClock(0);
      await worker.start();
      await expect.poll(() => Math.abs(years.at(-1))).toBe(0);
    }
  });
}

function datesFollowTheClock(open) {
  test('a job with runAt waits for its date, whichever way the clock is set', async () => {
    const { producer, work } = fixture(open());
    const job = jobOn();
    const ran = [];
    await work(handle(job, (name) => ran.push(name)));
    await producer.enqueue(job, 'date', { runAt: new Date(Date.now() + 300) });
    await producer.enqueue(job, 'span', { delay: 400 });
    setClock(-HOUR);
    await expect.poll(() => ran).toEqual(['span']);
    setClock(0);
    await expect.poll(() => ran).toEqual(['span', 'date']);
  });

  test('ready jobs keep their order, and later ones do not wait for a time that was wrong', async () => {
    const { producer, work } = fixture(open());
    const job = jobOn({ concurrency: 1 });
    for (const [n, offset] of [0, 8760 * HOUR, 0, -HOUR, -HOUR - 300].entries()) {
      setClock(offset);
      await producer.enqueue(job, n);
    }
    const ran = [];
    await work(handle(job, (n) => ran.push(n)));
    await expect.poll(() => ran).toEqual(upTo(5));
  });
}

describe('in memory', () => {
  spansAreSteady(memory);
  datesFollowTheClock(memory);

  test('a clock that is set forward lifts no rate limit', async () => {
    const { producer, work } = fixture(memory());
    const job = jobOn();
    let runs = 0;
    await work(handle(job, () => runs++, { rateLimit: { max: 1, per: '1m' } }));
    await producer.enqueue(job, 1);
    await expect.poll(() => runs).toBe(1);
    setClock(HOUR);
    await producer.enqueue(job, 2);
    await sleep(100);
    expect(runs).toBe(1);
  });
});

describe('on SQLite', () => {
  spansAreSteady(() => sqlite(scratchFile()));
  datesFollowTheClock(() => sqlite(scratchFile()));

  test('a delay that was stored under a wrong clock ends in a process that starts later', async () => {
    const path = scratchFile();
    const job = jobOn();
    const first = fixture(sqlite(path));
    setClock(8760 * HOUR);
    await first.producer.enqueue(job, 1, { delay: 200, headers: { tenant: 'acme' } });
    await first.backend.close();
    setClock(0);
    const seen = [];
    await fixture(sqlite(path)).work(handle(job, (_, ctx) => seen.push(ctx.headers)));
    await expect.poll(() => seen).toEqual([{ tenant: 'acme' }]);
  });
});

needing(withoutBroker, 'on RabbitMQ', () => spansAreSteady(() => rabbitmq(url, QUICK)));
