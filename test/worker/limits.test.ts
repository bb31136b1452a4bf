import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { createWorker, defineJob, handle, handleBatch, schedule } from 'holdfast';
import { describe, expect, test } from 'vitest';
import { z } from 'zod';
import { jobOn, upTo } from '../support/fixture.ts';
import { harness } from '../support/harness.ts';

describe('schedules', () => {
  async function ticks(cron, from, options, steps) {
    const job = jobOn({ name: 'q' });
    const runs = [];
    const handler = handle(job, (_, ctx) => runs.push({ id: ctx.id, at: ctx.enqueuedAt.toISOString().slice(5, 16) }));
    const t = harness(handler, { now: new Date(from) });
    const worker = createWorker({ backend: t.backend, handlers: [], schedules: [schedule(job, cron, null, options)] });
    for (const [running, duration] of steps) {
      await (running ? worker.start() : worker.stop());
      await t.advance(duration);
    }
    await worker.stop();
    return Object.assign(
      runs.map(({ at }) => at),
      { ids: runs.map(({ id }) => id) },
    );
  }

  const restarts = upTo(72).flatMap(() => [
    [true, '30m'],
    [false, 0],
  ]);

  test.each([
    ['30 1 * * *', '2027-03-14T05:00Z', ['03-14T06:30', '03-15T05:30']],
    ['30 2 * * *', '2027-03-14T05:00Z', ['03-14T07:00', '03-15T06:30']],
    ['0 6 * * *', '2027-03-14T05:00Z', ['03-14T10:00', '03-15T10:00']],
    ['30 1 * * *', '2027-11-07T04:00Z', ['11-07T05:30', '11-08T06:30']],
    ['30 2 * * *', '2027-11-07T04:00Z', ['11-07T07:30', '11-08T07:30']],
    ['0 6 * * *', '2027-11-07T04:00Z', ['11-07T11:00', '11-08T11:00']],
  ])('%s in New York from %s runs once a day across the clock change, with restarts', async (cron, from, expected) => {
    expect([...(await ticks(cron, from, { timezone: 'America/New_York' }, restarts))]).toEqual(expected);
  });

  test('missed ticks give one job, or none without catchUp, and a new schedule gives none', async () => {
    const steps = [
      [true, '40m'],
      [false, '5h'],
      [true, '1h'],
    ];
    expect([...(await ticks('0 * * * *', '2027-01-01T00:30Z', {}, steps))]).toEqual([
      '01-01T01:00',
      '01-01T06:10',
      '01-01T07:00',
    ]);
    expect([...(await ticks('0 * * * *', '2027-01-01T00:30Z', { catchUp: false }, steps))]).toEqual([
      '01-01T01:00',
      '01-01T07:00',
    ]);
  });

  test("a tick's id follows from the schedule and the time", async () => {
    const idsFrom = async (from) => (await ticks('0 * * * *', from, {}, [[true, '2h']])).ids;
    const [early, late] = [await idsFrom('2027-01-01T00:30Z'), await idsFrom('2027-01-01T01:30Z')];
    expect(early[1]).toBe(late[0]);
    expect(z.array(z.uuid()).parse([...new Set([...early, ...late])])).toHaveLength(3);
  });

  test('while a named schedule is being changed, the newest expression stands', async () => {
    const job = jobOn();
    const withCron = (cron) => ({ schedules: [schedule(job, cron, cron, { name: 'report' })] });
    const t = harness(
      handle(job, () => {}),
      { now: new Date('2027-01-01'), ...withCron('*/2 * * * *') },
    );
    await t.drain();
    const newer = createWorker({ backend: t.backend, handlers: [], ...withCron('1-59/2 * * * *') });
    await newer.start();
    await t.advance('6m');
    await newer.stop();
    expect(t.done.map(({ payload }) => payload)).toEqual(Array(3).fill('1-59/2 * * * *'));
  });

  test('the admin sees the next time, and a bad payload stops the start', async () => {
    const job = jobOn({}, { schema: z.number() });
    const withPayload = (payload) =>
      harness(
        handle(job, () => {}),
        { now: new Date('2027-01-01'), schedules: [schedule(job, '0 9 * * MON', payload)] },
      );
    const t = withPayload(1);
    await t.drain();
    expect(await t.admin.schedules(job)).toMatchObject([
      { job: 'work', cron: '0 9 * * MON', nextAt: new Date('2027-01-04T09:00Z') },
    ]);
    await expect(withPayload('one').drain()).rejects.toThrow('cannot enqueue: payload: Invalid input');
  });
});

describe('rate limits', () => {
  test('for any arrivals, no span holds more than max starts of a key, and every job runs once', async () => {
    const arrivals = fc.array(fc.record({ gap: fc.nat(3000), count: fc.nat(12), key: fc.constantFrom('a', 'b') }), {
      maxLength: 8,
    });
    const limits = fc.record({
      max: fc.integer({ min: 1, max: 5 }),
      per: fc.constantFrom(100, 900, 5000),
      keyed: fc.boolean(),
    });
    const property = fc.asyncProperty(arrivals, limits, async (bursts, { max, per, keyed }) => {
      const job = jobOn({ concurrency: 3 });
      const starts = { a: [], b: [] };
      const key = keyed ? (name) => name : undefined;
      const t = harness(
        handle(job, (name) => starts[keyed ? name : 'a'].push(+t.now()), { rateLimit: { max, per, key } }),
      );
      for (const burst of bursts) {
        await t.producer.enqueueMany(job, Array(burst.count).fill(burst.key));
        await t.advance(burst.gap);
      }
      await t.advance(per * (Math.ceil(t.enqueued.length / max) + 1));
      expect(t.done.map(({ attempt }) => attempt)).toEqual(t.enqueued.map(() => 1));
      for (const times of Object.values(starts))
        expect(times.filter((time, n) => times[n + max] - time < per)).toEqual([]);
    });
    await fc.assert(property, { seed: 1, numRuns: 150 });
  });

  test('a backlog behind a limit stays in the backend, and runs at the full rate', async () => {
    const job = jobOn();
    const t = harness(handle(job, () => {}, { rateLimit: { max: 10, per: '1m' } }));
    await t.producer.enqueueMany(job, upTo(1000));
    await t.advance('4m');
    expect(t.done.map(({ payload }) => payload)).toEqual(upTo(50));
    expect((await t.admin.counts(job)).ready).toBeGreaterThan(850);
  });

  test('a shared limit serves a higher priority first, and forgets the places of cancelled jobs', async () => {
    const job = jobOn();
    const t = harness(handle(job, () => {}, { rateLimit: { max: 1, per: '1m', key: () => 'all' } }));
    await t.producer.enqueueMany(job, upTo(100));
    await t.drain();
    await t.producer.enqueue(job, 'urgent', { priority: 9 });
    await t.advance('1m');
    for (const { id } of await t.admin.held(job)) await t.admin.cancel(job, id);
    await t.producer.enqueue(job, 'late');
    await t.advance('16m');
    expect(t.done.map(({ payload }) => payload)).toEqual([0, 'urgent', 'late']);
  });

  test.each([undefined, () => 'all'])('messageTtl also holds behind a limit (%#)', async (key) => {
    const job = jobOn({ messageTtl: '90s' });
    const t = harness(handle(job, () => {}, { rateLimit: { max: 1, per: '1m', key } }));
    await t.producer.enqueueMany(job, upTo(10));
    await t.advance('1h');
    expect([t.done.length, t.dropped.length]).toEqual([2, 8]);
  });

  test('a resting handler does not hold up the others in its queue', async () => {
    const job = jobOn({ concurrency: 1 });
    const other = defineJob('other', { queue: job.queue });
    const t = harness([
      handle(job, (n, ctx) => n + ctx.deferrals === 0 && ctx.defer('1m', '429', { pause: true })),
      handle(other, () => {}),
    ]);
    await t.producer.enqueueMany(job, upTo(50));
    await t.producer.enqueue(other, 'free');
    await t.advance('59s');
    expect(t.done.map(({ payload }) => payload)).toEqual(['free']);
    await t.advance('2s');
    expect(t.done.map(({ payload }) => payload)).toEqual(['free', ...upTo(50)]);
  });
});

describe('keys', () => {
  test('a retried job gives up its place', async () => {
    const job = jobOn({ retry: { backoff: '1s' } });
    const t = harness(handle(job, (n, ctx) => n === 0 && ctx.attempt === 1 && ctx.retry(), { key: () => 'one' }));
    await t.producer.enqueueMany(job, upTo(3));
    await t.advance('1s');
    expect(t.done.map(({ payload }) => payload)).toEqual([1, 2, 0]);
  });

  test('the order holds through an asynchronous schema', async () => {
    const job = jobOn({}, { schema: z.number().refine((n) => sleep(10 - n * 2, true)) });
    const t = harness(handle(job, () => {}, { key: () => 'one' }));
    await t.producer.enqueueMany(job, upTo(5));
    await t.drain();
    expect(t.done.map(({ payload }) => payload)).toEqual(upTo(5));
  });

  test('a key function that gives no string fails the attempt', async () => {
    const job = jobOn({ retry: { maxAttempts: 1 } });
    const t = harness(handle(job, () => {}, { key: (payload) => payload.customer }));
    await t.producer.enqueue(job, {});
    await t.drain();
    expect(t.dead).toMatchObject([{ reason: "key's result must be a string, but got undefined" }]);
  });
});

describe('batches', () => {
  test('a throw fails the items that recorded nothing, and middleware sees each item', async () => {
    const job = jobOn();
    const batches = [];
    const run = (items) => {
      batches.push(items.map(({ payload }) => payload));
      items[0].ctx.drop('not needed');
      throw new Error('no');
    };
    const middleware = [(n, ctx, next) => (n === 1 ? ctx.fail('refused') : next())];
    const t = harness(handleBatch(job, run, { size: 4, retry: { backoff: '1h' } }), { middleware });
    await t.producer.enqueueMany(job, upTo(4));
    await t.drain();
    const payloads = (events) => events.map(({ payload }) => payload);
    expect([batches, payloads(t.dropped), payloads(t.dead), payloads(t.retried)]).toEqual([
      [[0, 2, 3]],
      [0],
      [1],
      [2, 3],
    ]);
  });

  test('their wide window does not hoard the plain jobs of the same queue', async () => {
    const plain = jobOn({ concurrency: 2 });
    const t = harness([
      handle(plain, () => sleep(50)),
      handleBatch(defineJob('batched', { queue: plain.queue }), () => {}),
    ]);
    await t.producer.enqueueMany(plain, upTo(100));
    await t.worker.start();
    await expect.poll(() => t.done.length).toBeGreaterThan(0);
    expect(t.worker.load.waiting).toBe(0);
  });

  test('a rate limit counts calls', async () => {
    const job = jobOn();
    const t = harness(handleBatch(job, () => {}, { size: 10, rateLimit: { max: 1, per: '1m' } }));
    await t.producer.enqueueMany(job, upTo(100));
    await t.advance('2m');
    expect(t.done).toHaveLength(30);
  });
});
