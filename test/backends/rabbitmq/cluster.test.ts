import { handle } from 'holdfast';
import { rabbitmq } from 'holdfast/rabbitmq';
import { expect, onTestFinished, test } from 'vitest';
import { Broker } from '../../support/broker.ts';
import { fixture, jobOn, upTo } from '../../support/fixture.ts';
import { needing } from '../../support/needs.ts';
import { isVersion3, withoutOwnBroker } from './support.ts';

needing(withoutOwnBroker, 'three nodes with quorum queues', () => {
  test('nothing is lost when the leader is killed during enqueues, and during a release', { timeout: 300_000 }, async ({
    skip,
  }) => {
    if (await isVersion3()) skip('does not apply: this is for RabbitMQ 4, which RABBITMQ_SERVER can name');
    const nodes = await Broker.cluster(3);
    onTestFinished(async () => {
      for (const node of nodes.toReversed()) await node.remove();
    });
    await nodes[0].ctl('await_online_nodes', '3');
    const leaderOf = async (queue) => {
      const rows = JSON.parse(await nodes[0].ctl('list_queues', 'name', 'leader', 'members', '--formatter', 'json'));
      const { leader, members } = rows.find(({ name }) => name === queue);
      expect(members).toHaveLength(3);
      return nodes.find(({ node }) => node === leader);
    };

    const { producer, work } = fixture(
      rabbitmq(
        nodes.map(({ url }) => url),
        { queueType: 'quorum', enqueueTimeout: '2m' },
      ),
    );
    const job = jobOn({ concurrency: 100 });
    const ran = new Set();
    const patiently = { timeout: 150_000, interval: 2 };
    await work(handle(job, (n) => ran.add(n)));

    const first = await leaderOf(job.queue.name);
    let sent = 0;
    const sending = Promise.all(
      upTo(100).map(async () => {
        while (sent < 6000) await producer.enqueue(job, sent++);
      }),
    );
    await expect.poll(() => sent, patiently).toBeGreaterThan(2000);
    await first.kill();
    expect(sent).toBeLessThan(6000);
    await sending;
    await expect.poll(() => ran.size, patiently).toBe(6000);
    await first.restart();

    await producer.enqueue(job, 6000, { delay: '8s' });
    const second = await leaderOf(`${job.queue.name}.hold.0.8000`);
    await producer.enqueueMany(
      job,
      upTo(4000).map((n) => 6001 + n),
      { delay: '8s' },
    );
    await expect.poll(() => ran.size, patiently).toBeGreaterThan(6500);
    await second.kill();
    expect(ran.size).toBeLessThan(10_001);
    await expect.poll(() => ran.size, patiently).toBe(10_001);
  });
});
