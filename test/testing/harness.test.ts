import { handle, schedule } from 'holdfast';
import { expect, test } from 'vitest';
import { jobOn } from '../support/fixture.ts';
import { harness } from '../support/harness.ts';

test.each(['rabbitmq', 'zeromq'])('a harness like %s refuses what that backend does', async (like) => {
  const job = jobOn();
  const t = harness(
    handle(job, (_, ctx) => ctx.progress(1)),
    { like },
  );
  await expect(t.producer.enqueue(job, 1, { unique: 'key' })).rejects.toThrow(
    `The ${like} backend cannot keep jobs unique`,
  );
  await expect(t.admin.job('id')).rejects.toMatchObject({ code: 'unsupported' });
  await t.producer.enqueue(job, 1);
  await t.drain();
  expect(t.dead).toMatchObject([{ cause: 'fatal', attempt: 1 }]);
});

test('a harness like zeromq refuses schedules, and one like rabbitmq cannot cancel', async () => {
  const job = jobOn();
  const handler = handle(job, () => {});
  const schedules = [schedule(job, '* * * * *', null)];
  await expect(harness(handler, { like: 'zeromq', schedules }).drain()).rejects.toThrow('cannot run schedules');
  await expect(harness(handler, { like: 'rabbitmq' }).admin.cancel(job, 'id')).rejects.toThrow('cannot find a job');
});

test('records and the rollout grace follow the virtual clock', async () => {
  const job = jobOn();
  const t = harness(
    handle(job, () => {}),
    { rolloutGrace: '10m' },
  );
  const id = await t.producer.enqueue(job, 1);
  await t.producer.enqueue({ ...job, name: 'newer' }, 2);
  await t.advance('599s');
  expect([t.dead, (await t.admin.job(id)).state]).toEqual([[], 'done']);
  await t.advance('1d');
  expect([t.dead.length, await t.admin.job(id)]).toEqual([1, undefined]);
});
