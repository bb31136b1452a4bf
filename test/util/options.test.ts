import {
  createAdmin,
  createProducer,
  createWorker,
  defineJob,
  defineMessage,
  defineQueues,
  handle,
  handleBatch,
  schedule,
} from 'holdfast';
import { memory } from 'holdfast/memory';
import { expect, test } from 'vitest';
import { fixture, jobOn } from '../support/fixture.ts';

const job = jobOn({ name: 'q' });
const backend = memory();
const nothing = () => {};
const handlers = [handle(job, nothing)];

test.each(
  [
    [() => defineQueues({ a: { concurency: 1 } }), "Queue a has no option 'concurency'; it accepts name, concurrency"],
    [() => defineQueues({ a: { concurrency: 0 } }), 'concurrency must be a whole number from 1 to 65535, but got 0'],
    [() => defineQueues({ a: { concurrency: 5, prefetch: 2 } }), 'must be at least concurrency'],
    [() => defineQueues({ a: {}, b: { name: 'a' } }), 'two queues are named a'],
    [() => defineQueues({ 'a\nb': {} }), 'no control characters'],
    [() => defineQueues({ a: { retry: { backoff: { factor: 0.5 } } } }), 'factor must be a number of at least 1'],
    [() => defineJob('a', {}), 'Job a: queue is required'],
    [() => defineJob('a', { queue: job.queue, timeout: '5' }), 'timeout must be a duration'],
    [() => defineMessage('a', { schema: {} }), 'schema must be a Standard Schema'],
    [() => handle(job), 'the handler must be a function'],
    [() => handle(job, nothing, { deadLetter: {} }), 'deadLetter.to is required'],
    [() => handle(job, nothing, { rateLimit: { max: 0, per: '1s' } }), 'max must be a whole number of at least 1'],
    [() => handle(job, nothing, { rateLimit: { max: 1 } }), 'rateLimit.per is required'],
    [() => handleBatch(job, nothing, { size: 1.5 }), 'size must be a whole number'],
    [() => schedule(job, '61 * * * *', 1), "'61 * * * *' is not a usable cron expression"],
    [() => schedule(job, '0 0 30 2 *', 1), 'it never comes due'],
    [() => schedule(job, '* * * * *', 1, { timezone: 'Mars/Olympus' }), 'timezone must be an IANA time zone'],
    [() => createWorker({ backend, handlers: [] }), 'at least one handler'],
    [() => createWorker({ backend, handlers: [...handlers, ...handlers] }), 'work has two handlers'],
    [
      () => createWorker({ backend, handlers, schedules: [1, 2].map((n) => schedule(job, '* * * * *', n)) }),
      'two schedules',
    ],
    [() => createWorker({ backend, handlers }).pause('other'), "The queue must be 'q'"],
    [() => createWorker({ backend, handlers }).on('finish', nothing), "must be 'started' or"],
    [() => createAdmin({}), 'backend is required'],
  ].map(([call, message]) => ({ call, message })),
)('is refused when it is defined: $message', ({ call, message }) => {
  expect(call).toThrow(message);
});

test.each([
  [{ delay: '1200' }, "a string with a unit, like '30s', but got '1200'"],
  [{ delay: Number.NaN }, 'but got NaN'],
  [{ delay: -1 }, 'but got -1'],
  [{ delay: '4000d' }, 'from 0 to ten years'],
  [{ runAt: new Date('nonsense') }, 'runAt must be a valid Date'],
  [{ runAt: new Date(), delay: 1 }, 'not both'],
  [{ priority: 11 }, 'priority must be from 0 to 10'],
  [{ headers: { a: 'one\r\nb: two' } }, 'The header a must be a string with no line break'],
  [{ headers: { 'a:b': 'c' } }, 'with no colon'],
  [{ headers: { a: 'x'.repeat(20_000) } }, 'over the limit of 16384'],
  [{ debounce: { key: 'k', wait: 1 }, unique: 'k' }, 'cannot be combined'],
  [{ signal: AbortSignal.abort(new Error('too late')) }, 'too late'],
])('enqueue refuses bad options and stores nothing (%#)', async (options, message) => {
  const { producer, admin } = fixture(memory());
  await expect(producer.enqueue(job, 1, options)).rejects.toThrow(message);
  expect(await admin.counts(job)).toMatchObject({ ready: 0, held: 0 });
});

test("a job from outside the producer's queues is refused", async () => {
  const producer = createProducer({ backend, queues: defineQueues({ mine: {} }) });
  await expect(producer.enqueue(job, 1)).rejects.toThrow("not one of this producer's queues");
});

test('a URL given in the wrong place is not repeated in the error', () => {
  const url = 'amqp://user:secret@localhost';
  for (const options of [url, { backend: url }])
    expect(() => createProducer(options)).toThrow(/^(?!.*secret).*must be/);
});
