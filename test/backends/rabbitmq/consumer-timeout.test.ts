import { setTimeout as sleep } from 'node:timers/promises';
import { handle } from 'holdfast';
import { rabbitmq } from 'holdfast/rabbitmq';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { Broker } from '../../support/broker.ts';
import { fixture, jobOn, upTo } from '../../support/fixture.ts';
import { needing } from '../../support/needs.ts';
import { withoutOwnBroker } from './support.ts';

needing(withoutOwnBroker, 'a broker whose consumer_timeout is two seconds', () => {
  const own = {};

  beforeAll(async () => {
    own.broker = await Broker.start('consumer_timeout = 2000');
    await own.broker.ctl('eval', 'application:set_env(rabbit, channel_tick_interval, 200).');
  });

  afterAll(() => own.broker?.remove());

  describe.each(['classic', 'quorum'])('with %s queues', (queueType) => {
    test('jobs that wait for their key reach it only once, and the key never overlaps', async () => {
      const { producer, work } = fixture(rabbitmq(own.broker.url, { queueType }));
      const job = jobOn();
      const [starts, ended] = [[], new Set()];
      let [running, most] = [0, 0];
      const run = async (n) => {
        starts.push(n);
        most = Math.max(most, ++running);
        await sleep(450);
        running--;
      };
      await producer.enqueueMany(job, upTo(12));
      const worker = await work(handle(job, run, { key: () => 'one' }));
      worker.on('done', ({ payload }) => ended.add(payload));
      await expect.poll(() => ended.size, { timeout: 60_000 }).toBe(12);
      expect(most).toBe(1);
      expect([...new Set(starts)]).toEqual(upTo(12));
      expect(starts.length).toBeLessThanOrEqual(13);
    });

    test('a job that cannot fit is aborted, and ends as a dead letter that names the setting', async () => {
      const { producer, admin, work } = fixture(rabbitmq(own.broker.url, { queueType }));
      const job = jobOn({ retry: { maxAttempts: 1 } });
      const signals = [];
      const run = (_, { signal }) => sleep(60_000, signals.push(signal), { signal });
      await work(handle(job, run));
      await producer.enqueue(job, 1);
      await expect.poll(() => admin.counts(job), { interval: 100 }).toMatchObject({ ready: 0, dead: 1 });
      expect(await admin.dead(job)).toMatchObject([{ reason: expect.stringContaining('consumer_timeout of 2000 ms') }]);
      expect(signals.map(({ aborted }) => aborted)).toEqual([true, true]);
    });
  });
});
