import Database from 'better-sqlite3';
import { handle, handleBatch } from 'holdfast';
import { sqlite } from 'holdfast/sqlite';
import { expect, onTestFinished, test } from 'vitest';
import { fixture, jobOn, upTo } from '../../support/fixture.ts';
import { workerProcess } from '../../support/process.ts';
import { scratchFile } from '../../support/scratch.ts';

function setUp() {
  const url = scratchFile();
  function connect() {
    const db = new Database(url);
    onTestFinished(() => void db.close());
    return db;
  }
  return { url, connect, ...fixture(sqlite(url)) };
}

test('another process sees a worker, cancels its running job, and waits for the next', async () => {
  const { url, producer, admin } = setUp();
  const job = jobOn({ concurrency: 1 });
  const worker = workerProcess({ url, name: job.queue.name, queue: { concurrency: 1 } });
  const [first, second] = await producer.enqueueMany(job, [{ n: 1, untilAborted: true }, { n: 2 }]);
  await worker.saw('start 1');
  expect(await admin.workers()).toMatchObject([
    { pid: worker.child.pid, queues: [job.queue.name], running: [{ id: first }] },
  ]);
  expect(await admin.cancel(job, first)).toBe(true);
  await producer.result(job, second);
  expect(await admin.jobs(job)).toMatchObject([{ state: 'done' }, { state: 'cancelled' }]);
  await worker.kill();
  expect(await admin.workers()).toEqual([]);
});

test('a worker that is taken for dead aborts its handlers, and tells of nothing that was not stored', async () => {
  const { producer, admin, work, connect } = setUp();
  const job = jobOn();
  const told = [];
  const signals = [];
  const run = handle(job, async (n, ctx) => {
    if (signals.push(ctx.signal) > 2) return;
    if (n === 0) return new Promise((resolve) => ctx.signal.addEventListener('abort', resolve));
    // This is what another worker does to one whose lock is gone.
    connect().exec(`INSERT INTO holdfast_index SELECT j.queue, 0, 0, due_at, seq, 0, NULL FROM holdfast_claims JOIN holdfast_jobs j USING (seq);
      DELETE FROM holdfast_claims; DELETE FROM holdfast_workers`);
    ctx.fail('too late');
  });
  const worker = await work(run, { onDeadLetter: () => told.push('onDeadLetter') });
  for (const name of ['done', 'dead', 'retried']) worker.on(name, () => told.push(name));
  await producer.enqueueMany(job, [0, 1]);
  await expect.poll(() => told).toEqual(['done', 'done']);
  expect(signals[0].reason.message).toContain('lost its claim');
  expect(await admin.jobs(job)).toMatchObject(Array(2).fill({ state: 'done', attempts: [{ outcome: 'done' }] }));
});

test('jobs that a dead worker left are batched as usual, and in smaller batches after more crashes', async () => {
  const { producer, work, connect } = setUp();
  const job = jobOn({ concurrency: 1 });
  await producer.enqueueMany(job, upTo(216));
  connect().exec(`UPDATE holdfast_jobs SET details = iif(seq <= 200, '{"crashes":1}', '{"crashes":2}')`);
  const sizes = [];
  await work(handleBatch(job, (items) => sizes.push(items.length), { wait: 300 }));
  await expect.poll(() => sizes.toSorted()).toEqual([100, 100, 8, 8]);
});

test('a worker deletes the records that have had their time, also of a queue that it does not take from', async () => {
  const { producer, admin, work, connect } = setUp();
  const job = jobOn({ keep: 1 });
  await admin.cancel(job, await producer.enqueue(job, 1));
  await work(handle(jobOn(), () => {}));
  const db = connect();
  const counts = () =>
    ['jobs', 'states', 'index'].map((table) => db.prepare(`SELECT count(*) FROM holdfast_${table}`).pluck().get());
  expect(counts()).toEqual([1, 1, 1]);
  await expect.poll(counts).toEqual([0, 0, 0]);
});
