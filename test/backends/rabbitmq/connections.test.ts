import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import { createProducer, handle } from 'holdfast';
import { rabbitmq } from 'holdfast/rabbitmq';
import { expect, onTestFinished, test } from 'vitest';
import { survivesCrashes } from '../../support/crashes.ts';
import { fixture, jobOn, upTo } from '../../support/fixture.ts';
import { needing } from '../../support/needs.ts';
import { freePort } from '../../support/ports.ts';
import { node, workerProcess } from '../../support/process.ts';
import { startProxy } from '../../support/proxy.ts';
import { scratchDir } from '../../support/scratch.ts';
import { url, withoutBroker } from './support.ts';

const changed = (parts) => Object.assign(new URL(url), parts).href;

async function behindProxy(options) {
  const proxy = await startProxy(Number(new URL(url).port || 5672));
  onTestFinished(proxy.close);
  return { proxy, ...fixture(rabbitmq(changed({ port: proxy.port }), options)) };
}

for (const queueType of ['classic', 'quorum']) {
  needing(withoutBroker, `workers that die, on ${queueType} queues`, () => {
    survivesCrashes(() => ({ url, options: { queueType }, ...fixture(rabbitmq(url, { queueType })) }));
  });
}

needing(withoutBroker, 'connections', () => {
  test.each([
    ['the user name or password was refused', async () => ({ password: 'hunter2' })],
    ['ECONNREFUSED', async () => ({ password: 'hunter2', port: await freePort() })],
    ['the virtual host does not exist', async () => ({ pathname: '/nowhere' })],
  ])('a wrong setting is a clear error with no password in it: %s', async (reason, parts) => {
    const { producer, work, admin } = fixture(rabbitmq(changed(await parts())));
    for (const call of [
      () => producer.enqueue(jobOn(), 1),
      () => work(handle(jobOn(), () => {})),
      () => admin.counts('q'),
    ]) {
      const error = await call().catch((thrown) => thrown);
      expect(error).toMatchObject({ code: 'unavailable', message: expect.stringContaining(reason) });
      expect(inspect(error, { depth: 9 })).not.toContain('hunter2');
    }
  });

  test('a malformed URL is not repeated in the error', () => {
    for (const bad of ['http://a:hunter2@host', 'amqp://a:12/hunter2@host', 'amqp://a:hun#ter2@host', []]) {
      expect(() => rabbitmq(bad)).toThrow(/^rabbitmq: the URL must be an amqp:.*percent-encoded$/);
    }
  });

  test('the next address is tried when one is down', async () => {
    const { producer } = fixture(rabbitmq([changed({ port: await freePort() }), url]));
    await expect(producer.enqueue(jobOn(), 1)).resolves.toBeTypeOf('string');
  });

  test('after a cut in mid-job, the old result settles nothing', async () => {
    const { proxy, producer, admin, work } = await behindProxy();
    const job = jobOn();
    const runs = [];
    const worker = await work(
      handle(job, (n, ctx) => new Promise((end) => runs.push({ n, ctx, end }))),
      { shutdownTimeout: 0 },
    );
    await producer.enqueueMany(job, [1, 2]);
    await expect.poll(() => runs.length).toBe(2);
    proxy.cut();
    await expect.poll(() => runs.length).toBe(4);
    runs[0].end();
    runs[1].end(runs[1].ctx.fail('stale'));
    await expect.poll(() => worker.load.busy).toBe(2);
    await worker.stop();
    await expect.poll(() => admin.counts(job)).toMatchObject({ ready: 2, dead: 0 });
  });

  test.each(['cut', 'stall'])('enqueues that are pending at a %s all resolve, and their jobs exist', async (fault) => {
    const { proxy, producer, work } = await behindProxy({ heartbeat: '1s' });
    const job = jobOn();
    const ran = new Set();
    await work(handle(job, (n) => ran.add(n)));
    await producer.enqueue(job, 100);
    const sending = Promise.all(upTo(100).map((n) => producer.enqueue(job, n)));
    proxy[fault]();
    await sending;
    await expect.poll(() => ran.size).toBe(101);
  });

  test('in an outage enqueues wait up to their limits, and work again afterwards', async () => {
    const { proxy, backend } = await behindProxy({ enqueueTimeout: 500 });
    const producer = createProducer({ backend, limits: { pendingJobs: 50 } });
    const job = jobOn();
    await producer.enqueue(job, 0);
    proxy.refuse(true);
    await expect.poll(() => backend.connected).toBe(false);
    const codes = (await Promise.allSettled(upTo(60).map((n) => producer.enqueue(job, n)))).map(
      ({ reason }) => reason.code,
    );
    expect(codes).toEqual([...Array(50).fill('unavailable'), ...Array(10).fill('limit')]);
    proxy.refuse(false);
    await expect.poll(() => backend.connected).toBe(true);
    await producer.enqueue(job, 1);
    expect(await backend.admin.counts(job.queue.name)).toMatchObject({ ready: 2 });
  });

  test('the broker going away as the last attempt is recorded still ends in a dead letter', async () => {
    const { proxy, producer, admin, work } = await behindProxy();
    const job = jobOn({ retry: { maxAttempts: 1 } });
    let runs = 0;
    await work(
      handle(job, (_, ctx) => {
        if (runs++ === 0) proxy.cut();
        ctx.retry();
      }),
    );
    await producer.enqueue(job, 1);
    await expect.poll(async () => runs > 1 && (await admin.counts(job).catch(() => ({}))).dead > 0).toBe(true);
  });

  test('a stop while the broker is silent ends by its deadline, and the job can be recovered', async () => {
    const { proxy, producer, work, backend } = await behindProxy();
    const job = jobOn();
    const worker = await work(
      handle(job, () => new Promise(() => {})),
      { shutdownTimeout: 100 },
    );
    await producer.enqueue(job, 1);
    await expect.poll(() => worker.load.busy).toBe(1);
    proxy.stall();
    expect(
      await Promise.race([worker.stop().then(() => backend.close()), sleep(10_000, 'hung', { ref: false })]),
    ).toBeUndefined();
    proxy.cut();
    await expect.poll(() => fixture(rabbitmq(url)).admin.counts(job), { interval: 200 }).toMatchObject({ ready: 1 });
  });

  test('a handler that always blocks past the heartbeat is rerun a bounded number of times', async () => {
    const { producer, admin } = fixture(rabbitmq(url));
    const job = jobOn();
    const workers = upTo(2).map(() => workerProcess({ url, name: job.queue.name, options: { heartbeat: '1s' } }));
    await producer.enqueue(job, { n: 1, block: 4000 });
    await expect.poll(() => admin.counts(job), { interval: 500, timeout: 60_000 }).toMatchObject({ dead: 1 });
    expect(workers.flatMap((worker) => worker.lines('start'))).toHaveLength(5);
    expect(workers.map(({ child }) => child.exitCode)).toEqual([null, null]);
  });

  test('the demo runs unchanged with two worker processes', async () => {
    const { stdout } = await node([
      '--import',
      'tsx',
      'examples/webhooks/main.ts',
      '--state',
      scratchDir(),
      '--url',
      url,
    ]).ended;
    expect(stdout).toMatch(/with 2 worker.*113 delivered \+ 7 dead = 120 of 120/s);
  });
});
