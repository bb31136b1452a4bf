import { createAdmin, handle } from 'holdfast';
import { memory } from 'holdfast/memory';
import { expect, test } from 'vitest';
import { jobOn } from '../support/fixture.ts';
import { harness } from '../support/harness.ts';

test('a retry that leaves for another backend leaves a record that says so', async () => {
  const job = jobOn({ retry: { backoff: 0 } });
  const t = harness(handle(job, (_, ctx) => ctx.retry('not here'), { outRetry: { backend: memory(), to: 'other' } }));
  const id = await t.producer.enqueue(job, 1);
  await t.drain();
  const reason = expect.stringContaining('its retry went to other on memory:');
  expect(await t.admin.job(id)).toMatchObject({ state: 'dropped', reason, attempts: [{ reason: 'not here' }] });
});

test('a job that is cancelled during onDeadLetter is not sent on', async () => {
  const job = jobOn();
  const backend = memory();
  const t = harness(
    handle(job, (_, ctx) => ctx.fail('no'), { deadLetter: { backend, to: 'other' } }),
    { onDeadLetter: ({ id }) => t.admin.cancel(job, id) },
  );
  const id = await t.producer.enqueue(job, 1);
  await t.drain();
  expect([(await t.admin.job(id)).state, (await createAdmin({ backend }).counts('other')).ready, t.dead]).toEqual([
    'cancelled',
    0,
    [],
  ]);
});

test('a bad progress is named as such, and a result cannot be awaited with keep: 0', async () => {
  const job = jobOn({ keep: 0, retry: { maxAttempts: 1 } });
  const t = harness(handle(job, (length, ctx) => ctx.progress(length ? 'x'.repeat(length) : 0 / length)));
  const [id] = await t.producer.enqueueMany(job, [0, 70_000]);
  await expect(t.producer.result(job, id)).rejects.toThrow('has keep: 0');
  await t.drain();
  expect(t.dead.map(({ reason }) => reason)).toEqual([
    'ctx.progress: the value is NaN, which JSON cannot carry',
    'ctx.progress: the value is over the limit of 65536 bytes',
  ]);
});

test('cancelled jobs take no turn of a rate limit', async () => {
  const job = jobOn();
  const t = harness(handle(job, () => {}, { rateLimit: { max: 1, per: '1h' } }));
  const ids = await t.producer.enqueueMany(job, [0, 1, 2, 3]);
  await t.drain();
  for (const id of ids.slice(1, 3)) await t.admin.cancel(job, id);
  await t.advance('1h');
  expect(t.done.map(({ payload }) => payload)).toEqual([0, 3]);
});
