import { handle, handleBatch } from 'holdfast';
import { memory } from 'holdfast/memory';
import { expect, test } from 'vitest';
import { fixture, jobOn, upTo } from '../support/fixture.ts';
import { harness } from '../support/harness.ts';

test('no handler starts after a pause, even of a job that had its slot', async () => {
  const job = jobOn();
  const t = harness(handle(job, () => t.worker.pause()));
  await t.producer.enqueueMany(job, upTo(5));
  await t.drain();
  expect([t.done.length, (await t.admin.counts(job)).ready]).toEqual([1, 4]);
});

test('a batch leaves out the jobs that have passed their messageTtl', async () => {
  const job = jobOn({ messageTtl: '1m' });
  const t = harness(handleBatch(job, () => {}, { wait: '90s' }));
  await t.producer.enqueue(job, 'old');
  await t.advance('1m');
  await t.producer.enqueue(job, 'fresh');
  await t.advance('1m');
  expect([t.dropped, t.done]).toMatchObject([[{ payload: 'old' }], [{ payload: 'fresh' }]]);
});

test('a job whose next state cannot be stored holds up no other', async () => {
  const backend = memory();
  const subscribe = backend.subscribe;
  backend.subscribe = async (consumer) => {
    const subscription = await subscribe(consumer);
    const settle = subscription.settle.bind(subscription);
    subscription.settle = async (batch) => {
      const held = batch.filter(({ transition }) => transition.to === 'held');
      const { lost } = await settle(batch.filter((one) => !held.includes(one)));
      return { lost, failed: new Map(held.map(({ delivery }) => [delivery, new Error('refused')])) };
    };
    return subscription;
  };
  const { producer, work } = fixture(backend);
  const job = jobOn();
  const ran = [];
  const run = (n, ctx) => {
    if (n > 0) return ran.push(n);
    worker.pause();
    worker.resume();
    ctx.retry();
  };
  const worker = await work(handle(job, run, { key: () => 'one' }), { shutdownTimeout: 0 });
  await producer.enqueueMany(job, upTo(3));
  await expect.poll(() => ran).toEqual([1, 2]);
});
