import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { jobOn, upTo } from './fixture.ts';
import { workerProcess } from './process.ts';

/** What a backend that outlives its workers must do when they die. `setUp` gives a fixture and how to reach it. */
export function survivesCrashes(setUp) {
  test("a killed worker's job runs again in another worker, at the same attempt", async () => {
    const { producer, ...settings } = await setUp();
    const job = jobOn();
    const reach = { url: settings.url, options: settings.options, name: job.queue.name };
    const first = workerProcess(reach);
    await producer.enqueue(job, { n: 1, hang: true });
    await first.saw('start 1 attempt 1');
    const second = workerProcess(reach);
    await second.saw('ready');
    expect(second.lines('start')).toEqual([]);
    await first.kill();
    await expect.poll(() => second.stdout, { timeout: 5000 }).toMatch('start 1 attempt 1');
  });

  test.each([
    ['handler', { sleep: 20, kill: true }],
    ['schema', { killSchema: true }],
  ])('a job whose %s kills its process becomes a dead letter, and the jobs beside it succeed', async (_, killer) => {
    const { producer, admin, url, options } = await setUp();
    const job = jobOn();
    const good = upTo(20).map((n) => ({ n, sleep: 60 }));
    await producer.enqueueMany(job, good.toSpliced(5, 0, { n: 99, ...killer }));
    const ended = new Set();
    let kills = 0;
    const workers = [];
    const respawn = () => {
      const current = workerProcess({ url, options, name: job.queue.name });
      workers.push(current);
      void current.ended.then(({ signal }) => {
        for (const line of current.lines('end')) ended.add(line);
        if (signal === 'SIGKILL' && ++kills < 10) respawn();
      });
    };
    respawn();
    await expect.poll(async () => (await admin.counts(job)).dead, { interval: 100 }).toBe(1);
    await expect.poll(() => new Set([...ended, ...workers.at(-1).lines('end')]).size).toBe(20);
    expect(await workers.at(-1).kill('SIGTERM')).toMatchObject({ code: 0 });
    expect(await admin.dead(job)).toMatchObject([{ cause: 'crashed', payload: { n: 99 } }]);
    expect(kills).toBe(5);
  });

  test("a kill during a stop is no job's crash", async () => {
    const { producer, admin, url, options } = await setUp();
    const job = jobOn();
    await producer.enqueue(job, { n: 1, hang: true });
    for (const _ of upTo(6)) {
      const worker = workerProcess({ url, options, name: job.queue.name, shutdownTimeout: '1m' });
      await worker.saw('start 1 attempt 1');
      worker.child.kill('SIGTERM');
      await worker.saw('stopping');
      await sleep(200);
      await worker.kill();
    }
    expect(await admin.dead(job)).toEqual([]);
  });

  test('after two kills, suspects run side by side, that is logged, and other jobs are not held up', async () => {
    const { producer, url, options } = await setUp();
    const job = jobOn();
    const start = () => workerProcess({ url, options, name: job.queue.name });
    await producer.enqueueMany(
      job,
      upTo(12).map((n) => ({ n, hang: true })),
    );
    for (const _ of upTo(2)) {
      const worker = start();
      await expect.poll(() => worker.lines('start')).toHaveLength(12);
      await worker.kill();
    }
    const worker = start();
    await expect.poll(() => worker.lines('start')).toHaveLength(8);
    await producer.enqueue(job, { n: 'new' });
    await worker.saw('end new');
    expect(worker.lines('start')).toHaveLength(9);
    expect(worker.stderr).toContain('was running in 2 crashes of a worker: at most 8 such jobs run at once');
  });

  test('SIGTERM stops a worker by its deadline, hands the job back, and lets the process exit', async () => {
    const { producer, admin, url, options } = await setUp();
    const job = jobOn();
    const worker = workerProcess({ url, options, name: job.queue.name });
    await producer.enqueue(job, { n: 1, hang: true });
    await worker.saw('start 1');
    expect(await worker.kill('SIGTERM')).toMatchObject({ code: 0, stderr: '' });
    await expect.poll(() => admin.counts(job)).toMatchObject({ ready: 1, dead: 0 });
  });
}
