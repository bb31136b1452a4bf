import { setTimeout as sleep } from 'node:timers/promises';
import { createAdmin, createWorker, defineJob, defineMessage, HoldfastError, handle, schedule } from 'holdfast';
import { memory } from 'holdfast/memory';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { fixture, jobOn, upTo } from '../support/fixture.ts';
import { harness } from '../support/harness.ts';

const fail = () => {
  throw new Error('no');
};

async function delaysOf(job, options, run = fail) {
  const t = harness(handle(job, run, options));
  await t.producer.enqueue(job, 3);
  await t.advance('7d');
  return t.retried.map(({ delay }) => delay);
}

describe('backoff', () => {
  test('grows by its factor up to its maximum', async () => {
    const retry = { maxAttempts: 6, backoff: { base: '1h', factor: 3, max: '1d', jitter: false } };
    expect(await delaysOf(jobOn({ retry }))).toEqual([1, 3, 9, 24, 24].map((hours) => hours * 3_600_000));
  });

  test('is by default ten attempts with full jitter, from a second up to five minutes', async () => {
    const delays = await delaysOf(jobOn());
    const ceilings = upTo(9).map((n) => Math.min(1000 * 2 ** n, 300_000));
    expect(delays.map((delay, n) => delay <= ceilings[n])).toEqual(ceilings.map(() => true));
    expect(delays).not.toEqual(ceilings);
  });

  test('comes from the nearest setting, field by field', async () => {
    const job = jobOn({ retry: { maxAttempts: 9, backoff: 10 } }, { retry: { maxAttempts: 2 } });
    expect(await delaysOf(job)).toEqual([10]);
    expect(await delaysOf(job, { retry: { backoff: (attempt, error) => attempt + error.message.length } })).toEqual([
      3,
    ]);
    expect(await delaysOf(job, { retry: (payload) => ({ maxAttempts: payload }) })).toEqual([10, 10]);
  });

  test('ignores deferrals', async () => {
    const job = jobOn({ retry: { maxAttempts: 2, backoff: { jitter: false } } });
    expect(await delaysOf(job, {}, (_, ctx) => (ctx.deferrals < 20 ? ctx.defer('1m') : fail()))).toEqual([1000]);
  });

  test('falls back to the default when its function is broken', async () => {
    expect(await delaysOf(jobOn({ retry: { maxAttempts: 3, backoff: () => Number.NaN } }))).toHaveLength(2);
  });
});

describe('outcomes', () => {
  const hostile = new Proxy({}, { getPrototypeOf: fail });

  test.each(
    [
      [undefined, 'threw undefined'],
      [null, 'threw null'],
      ['text', 'text'],
      [new TypeError('fetch failed', { cause: new Error('ECONNREFUSED') }), 'fetch failed: ECONNREFUSED'],
      [new Error('a', { cause: new Error('b', { cause: new Error('c') }) }), 'a: b: c'],
      [new AggregateError(upTo(5).map((n) => new Error(`no ${n}`))), 'AggregateError: no 0; no 1; no 2 (and 2 more)'],
      [new Error('a', { cause: new AggregateError([new Error('b'), new Error('b')], 'all') }), 'a: all: b'],
      [Object.assign(new Error('outer'), { cause: () => new Error('inner') }), 'outer: inner'],
      [Symbol('s'), 'threw Symbol(s)'],
      [Object.assign(Object.create(null), { code: 7 }), 'threw [Object: null prototype] { code: 7 }'],
      [hostile, 'threw a value that cannot be shown'],
      [new Error('\u001b[2Jgone\r\n'), '\\u001b[2Jgone\\u000d\\n'],
    ].map(([thrown, reason]) => ({ get: () => thrown, reason })),
  )('whatever is thrown is retried and then readable: $reason', async ({ get, reason }) => {
    const job = jobOn({ retry: { maxAttempts: 2 } });
    const t = harness(handle(job, () => Promise.reject(get())));
    await t.producer.enqueue(job, 1);
    await t.advance('1m');
    expect(t.dead).toMatchObject([{ cause: 'exhausted', attempt: 2, reason }]);
  });

  test('a FatalError from a second copy of the package gets one attempt', async () => {
    const { FatalError } = await import('../../src/util/errors.ts');
    const job = jobOn();
    const t = harness(handle(job, () => Promise.reject(new FatalError('for good'))));
    await t.producer.enqueue(job, 1);
    await t.drain();
    expect(t.dead).toMatchObject([{ cause: 'fatal', attempt: 1 }]);
  });

  test('the first recorded outcome stands against later calls and throws', async () => {
    const job = jobOn();
    const t = harness(handle(job, (_, { defer, drop }) => [defer('1h', 'busy'), drop('no'), fail()]));
    await t.producer.enqueue(job, 1);
    await t.drain();
    expect(t.backend.deferred(job.queue)).toMatchObject([
      { payload: 1, attempt: 1, deferrals: 1, dueAt: new Date(+t.now() + 3_600_000) },
    ]);
  });

  test.each([2 ** 31, Infinity])('a timeout of %s does not fire at once', async (timeout) => {
    const job = jobOn({ timeout });
    const t = harness(handle(job, () => sleep(50)));
    await t.producer.enqueue(job, 1);
    await t.drain();
    expect([t.done.length, t.retried.length]).toEqual([1, 0]);
  });

  test('onDeadLetter runs before the job is let go', async () => {
    const job = jobOn();
    const seen = [];
    const t = harness(
      handle(job, (_, ctx) => ctx.fail('no')),
      { onDeadLetter: async () => seen.push(await t.admin.counts(job)) },
    );
    await t.producer.enqueue(job, 1);
    await t.drain();
    expect(seen).toEqual([{ ready: 0, running: 1, held: 0, dead: 0 }]);
  });

  test('the retry slot can hand a job to another handler, and a broken transform costs no retry', async () => {
    const job = jobOn({ retry: { backoff: 0 } });
    const fallback = defineJob('fallback', { queue: job.queue });
    const transform = (copy, { attempt }) => (attempt === 1 ? fail() : { ...copy, name: 'fallback' });
    const t = harness([handle(job, fail, { outRetry: { transform } }), handle(fallback, () => {})]);
    await t.producer.enqueue(job, 1);
    await t.drain();
    expect(t.done).toMatchObject([{ name: 'fallback', attempt: 3, payload: 1 }]);
  });

  test("a message that is given another's headers starts at attempt 1, and a transform cannot reset the count", async () => {
    const [first, next] = ['first', 'next'].map((name) =>
      defineMessage(name, { retry: { maxAttempts: 3, backoff: 0 } }),
    );
    const seen = [];
    const transform = ({ name }) => ({ name, headers: { tenant: 'acme' } });
    const t = harness((producer) => [
      handle(first, (_, ctx) => (ctx.attempt < 3 ? fail() : producer.enqueue(next, 1, { headers: ctx.headers })), {
        outRetry: { transform },
      }),
      handle(next, (_, ctx) => seen.push([ctx.attempt, ctx.deferrals, ctx.headers])),
    ]);
    await t.producer.defer(first, 1, 0);
    await t.drain();
    expect(seen).toEqual([[1, 0, { tenant: 'acme' }]]);
  });

  test.each(['outRetry', 'deadLetter'])(
    'what its %s destination can never take is a dead letter here',
    async (slot) => {
      const job = jobOn({ retry: { backoff: 0 } });
      const backend = memory();
      vi.spyOn(backend, 'enqueue').mockRejectedValue(new HoldfastError('limit', 'too large'));
      const t = harness(
        handle(job, (_, ctx) => (slot === 'outRetry' ? ctx.retry() : ctx.fail('no')), {
          [slot]: { backend, to: 'far' },
        }),
      );
      await t.producer.enqueue(job, 1);
      await t.drain();
      const reason = slot === 'outRetry' ? 'it cannot be sent to far: too large' : 'no';
      expect([await t.admin.dead(job), t.dead]).toMatchObject([[{ payload: 1, reason }], [{ reason }]]);
    },
  );

  test('a dead letter waits in its own backend while its destination is down', async () => {
    const message = defineMessage('m');
    const backend = memory();
    const publish = vi.spyOn(backend, 'enqueue').mockRejectedValueOnce(new Error('down'));
    const t = harness(handle(message, (_, ctx) => ctx.fail('no'), { deadLetter: { backend, to: 'graveyard' } }));
    await t.producer.enqueue(message, 1);
    await t.drain();
    expect(await t.admin.counts(message)).toMatchObject({ held: 1 });
    await t.advance('1m');
    expect(await createAdmin({ backend }).counts('graveyard')).toMatchObject({ ready: 1 });
    expect(publish.mock.lastCall[1][0].headers).not.toHaveProperty('x-holdfast-forward');
    expect(await t.admin.counts(message)).toEqual({ ready: 0, running: 0, held: 0, dead: 0 });
  });
});

describe('middleware', () => {
  async function through(middleware, run) {
    const job = jobOn();
    const t = harness(handle(job, run), { middleware });
    await t.producer.enqueue(job, 1);
    await t.drain();
    return t;
  }

  test('wraps the handler, the first one outermost', async () => {
    const calls = [];
    const named = (name) => async (payload, ctx, next) => {
      calls.push(`${name} ${payload} ${ctx.attempt}`);
      await next();
      calls.push(`/${name}`);
    };
    await through([named('a'), named('b')], () => calls.push('run'));
    expect(calls).toEqual(['a 1 1', 'b 1 1', 'run', '/b', '/a']);
  });

  test('can decide in place of the handler, or catch its error', async () => {
    expect((await through([(_, ctx) => ctx.defer('1m')], fail)).deferred).toHaveLength(1);
    expect((await through([(_, __, next) => next().catch(() => {})], fail)).done).toHaveLength(1);
  });

  test('that chains but does not wait cannot turn a failure into a success', async () => {
    expect(
      (await through([(_, __, next) => void next().catch(() => {})], () => sleep(10).then(fail))).retried,
    ).toHaveLength(1);
  });

  test('that forgets to await cannot turn a failure into a success', async () => {
    expect((await through([(_, __, next) => void next()], () => sleep(10).then(fail))).retried).toHaveLength(1);
  });
});

describe('telling what happens', () => {
  test('a broken listener or logger changes no outcome', async () => {
    const job = jobOn({ retry: { backoff: 0 } });
    const t = harness(
      handle(job, (_, ctx) => ctx.attempt === 1 && fail()),
      { logger: { info: fail, warn: fail, error: fail } },
    );
    t.worker.on('started', fail);
    t.worker.on('retried', async () => fail());
    await t.producer.enqueue(job, 1);
    await t.drain();
    expect(t.done).toMatchObject([{ attempt: 2 }]);
  });

  test('the console gets plain lines, and not without end', async () => {
    const warn = vi.spyOn(console, 'warn').mockImplementation(() => {});
    onTestFinished(() => warn.mockRestore());
    const job = jobOn();
    const { producer, work } = fixture(memory());
    await producer.enqueueMany(job, upTo(80));
    await work(
      handle(job, (_, ctx) => ctx.drop('a\u001b[31m\nb')),
      { logger: undefined },
    );
    await expect.poll(() => warn.mock.lastCall).toEqual(['holdfast: 30 more lines were left out']);
    expect(warn.mock.calls[0][0]).toMatch(/^holdfast: work \S+ on \S+ was dropped: a\\u001b\[31m\\nb$/);
  });
});

test('a schedule that its own worker would make dead letters of is refused', () => {
  const job = jobOn();
  const options = { backend: memory(), handlers: [handle(job, () => {})] };
  const schedules = [schedule(defineJob('other', { queue: job.queue }), '@daily', null)];
  expect(() => createWorker({ ...options, schedules })).toThrow('has no handler for other');
});

test('pausing a queue by a name that does not exist is refused', async () => {
  await expect(createAdmin({ backend: memory() }).pause('emails')).rejects.toThrow('There is no queue emails');
});

test('groups of dead letters add up, largest first, however many there are', async () => {
  const job = jobOn();
  const t = harness(handle(job, (reason, ctx) => ctx.fail(reason)));
  const rare = upTo(1100).map((n) => `${n}`.replace(/\d/g, (digit) => 'abcdefghij'[digit]));
  await t.producer.enqueueMany(job, [...rare, 'common', 'common']);
  await t.drain();
  const groups = await t.admin.deadGroups(job);
  expect([groups.length, groups[0]]).toMatchObject([1101, { reason: 'common', count: 2 }]);
});

describe('the harness', () => {
  test('follows handlers that do real I/O and enqueue further jobs', async () => {
    const [first, second] = [jobOn(), jobOn()];
    const t = harness((producer) => [
      handle(first, (n) => sleep(20).then(() => producer.enqueue(second, n + 1, { delay: '1d' }))),
      handle(second, () => {}),
    ]);
    await t.producer.enqueue(first, 1);
    await t.advance(86_399_999);
    expect([t.enqueued.map(({ payload }) => payload), t.done.length]).toEqual([[1, 2], 1]);
    await t.advance(1);
    expect(t.done).toHaveLength(2);
  });

  test('stops a job that comes back at once for ever', async () => {
    const job = jobOn();
    const t = harness(handle(job, (_, ctx) => ctx.defer(0)));
    await t.producer.enqueue(job, 1);
    await expect(t.drain()).rejects.toThrow('work ran 10000 times without time passing');
  });
});
