// What is stored for a schedule must not outlive its truth, through changes, canaries and removals.
import { createWorker, handle, schedule } from 'holdfast';
import { describe, expect, onTestFinished, test } from 'vitest';
import { jobOn } from '../support/fixture.ts';
import { harness } from '../support/harness.ts';
import { node } from '../support/process.ts';

/** A backend with a virtual clock, on which versions of an app are started and stopped. */
function deployments(now = '2030-01-10T12:00Z') {
  const job = jobOn();
  const t = harness(
    handle(jobOn(), () => {}),
    { now: new Date(now) },
  );
  const runs = [];
  const handlers = [handle(job, () => runs.push(t.now().toISOString().slice(5, 16)))];
  async function start(...crons) {
    const schedules = crons.map((cron) => schedule(job, cron.cron ?? cron, null, { name: cron.name }));
    const worker = createWorker({ backend: t.backend, handlers, schedules, logger: false });
    onTestFinished(() => worker.stop());
    await worker.start();
    return worker;
  }
  async function runFor(duration, ...crons) {
    const worker = await start(...crons);
    await t.advance(duration);
    await worker.stop();
  }
  const listed = async () => (await t.admin.schedules(job)).map(({ cron }) => cron);
  return { t, job, runs, start, runFor, listed };
}

describe('a schedule without a name', () => {
  test('that is changed and changed back gives no extra job, and only the current one is listed', async () => {
    const { t, runs, runFor, listed } = deployments();
    await runFor('1m', '0 9 1 * *');
    await runFor('1m', '0 10 1 * *');
    expect(await listed()).toEqual(['0 10 1 * *']);
    await t.advance('30d');
    await runFor('1m', '0 9 1 * *');
    expect(runs).toEqual([]);
  });

  test('that is removed is retired, and starts with its next tick when it is added again', async () => {
    const { runs, runFor, listed } = deployments();
    await runFor('1m', '0 9 1 * *');
    await runFor('30d');
    expect(await listed()).toEqual([]);
    await runFor('25d', '0 9 1 * *');
    expect(runs).toEqual(['03-01T09:00']);
  });

  test('is caught up after a restart of its worker, while others of the queue go on', async () => {
    const { t, runs, start, runFor } = deployments('2030-01-10T08:50Z');
    await start();
    await runFor('9m', '0 9 * * *');
    await t.advance('10m');
    await runFor('1m', '0 9 * * *');
    expect(runs).toEqual(['01-10T09:09']);
  });

  test('is caught up after an outage, whichever worker is back first', async () => {
    const { t, runs, start, runFor } = deployments();
    await runFor('1m', '0 9 * * *', '0 15 1 * *');
    await t.advance('3d');
    await start();
    await runFor('1m', '0 9 * * *', '0 15 1 * *');
    expect(runs).toEqual(['01-13T12:01']);
  });

  test('of another service goes on when a second one for the same job appears', async () => {
    const { t, runs, start } = deployments();
    await start('0 9 * * *');
    await start('0 10 * * *');
    await t.advance('2d');
    expect(runs).toEqual(['01-11T09:00', '01-11T10:00', '01-12T09:00', '01-12T10:00']);
  });
});

describe('a named schedule goes on in the old workers, once a tick,', () => {
  const [old, changed] = ['*/5 * * * *', '0 3 1 * *'].map((cron) => ({ cron, name: 'sync' }));

  test('as soon as a canary with another expression has stopped', async () => {
    const { t, runs, start, runFor } = deployments();
    await start(old);
    await start(old);
    await runFor('599s', changed);
    await t.advance('6m');
    expect(runs).toEqual(['01-10T12:10', '01-10T12:15']);
  });

  test('when the canary was killed', async () => {
    const { t, job, runs, start } = deployments();
    await start(old);
    const left = {
      ...changed,
      job: 'work',
      timezone: 'UTC',
      next: Date.parse('2030-02-01T03:00Z'),
      leaseUntil: +t.now() + 60_000,
    };
    await t.backend.schedules.advance(job.queue, 'sync', () => ({ state: JSON.stringify(left) }));
    await t.advance('11m');
    expect(runs).toEqual(['01-10T12:05', '01-10T12:10']);
  });
});

test('10,000 schedules take a few megabytes', async () => {
  const script = `import { defineMessage, handle, schedule } from 'holdfast'; import { createHarness } from 'holdfast/testing';
    const report = defineMessage('report');
    const schedules = Array.from({ length: 10_000 }, (_, n) => schedule(report, n % 50 + ' 3 * * *', n, { name: 'tenant-' + n }));
    const t = createHarness({ handlers: [handle(report, () => {})], schedules, now: new Date('2030-01-01') });
    await t.advance('1d');
    console.log(t.done.length);
    await t.close();`;
  const run = node(['--max-old-space-size=64', '--input-type=module', '-e', script]);
  expect(await run.ended).toMatchObject({ code: 0, stdout: '10000\n' });
});

describe('what another worker has stored', () => {
  const monthly = { name: 'report', cron: '0 9 1 * *' };

  test('is put right after a canary, so that a later missed tick is caught up', async () => {
    const { t, runs, start, runFor, listed } = deployments();
    const old = await start(monthly);
    await runFor('1m', { ...monthly, cron: '0 10 1 * *' });
    await t.advance('2h');
    expect(await listed()).toEqual([monthly.cron]);
    await old.stop();
    await t.advance('30d');
    await runFor('1m', monthly);
    expect(runs).toHaveLength(1);
  });

  test('stands while any worker of the newest expression runs', async () => {
    const { t, runs, start } = deployments('2030-01-10T08:00Z');
    await start({ name: 'daily', cron: '0 9 * * *' });
    const first = await start({ name: 'daily', cron: '0 10 * * *' });
    await start({ name: 'daily', cron: '0 10 * * *' });
    await first.stop();
    await t.advance('3h');
    expect(runs).toEqual(['01-10T10:00']);
  });

  test('is put right at a start, if it comes from a clock that was years ahead', async () => {
    const { t, job, runFor } = deployments();
    const stored = { ...monthly, job: job.name, timezone: 'UTC', next: Date.UTC(2035, 0, 1, 9) };
    await t.backend.schedules.advance(job.queue, 'report', () => ({ state: JSON.stringify(stored) }));
    await runFor('1m', monthly);
    expect(await t.admin.schedules(job)).toMatchObject([{ nextAt: new Date('2030-02-01T09:00Z') }]);
  });
});
