// An operator's policy for the work queues also matches holdfast's inner queues, and hosts set limits of their own.
import { setTimeout as sleep } from 'node:timers/promises';
import { handle, schedule } from 'holdfast';
import { rabbitmq } from 'holdfast/rabbitmq';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { Broker } from '../../support/broker.ts';
import { fixture, jobOn, upTo } from '../../support/fixture.ts';
import { textOf } from '../../support/manual.ts';
import { needing } from '../../support/needs.ts';
import { plainClient, QUICK, withoutOwnBroker } from './support.ts';

const SAFE_PATTERN = /set_policy .*'(\^shop.*?)'/.exec(textOf('docs/rabbitmq.md'))[1];

const POLICIES = {
  limit: { 'delivery-limit': 1 },
  ttl: { 'message-ttl': 700 },
  'long-ttl': { 'message-ttl': 3000 },
  key: { 'dead-letter-routing-key': 'some.where' },
  expires: { expires: 3000 },
  shop: { 'max-length': 1, overflow: 'reject-publish' },
};

needing(withoutOwnBroker, 'a broker with policies and limits', () => {
  const own = {};

  beforeAll(async () => {
    const policies = Object.entries(POLICIES).map(([name, definition]) => {
      const pattern = name === 'shop' ? SAFE_PATTERN : `^${name}\\.`;
      return { name, vhost: '/', pattern, 'apply-to': 'queues', priority: 0, definition };
    });
    const users = [
      { name: 'guest', password: 'guest', tags: '' },
      { name: 'jörg', password: 'pä:ß@%41', tags: '' },
    ];
    const permissions = users.map(({ name }) => ({ user: name, vhost: '/', configure: '.*', write: '.*', read: '.*' }));
    own.broker = await Broker.start('', { vhosts: [{ name: '/' }], users, permissions, policies });
    await own.broker.ctl('eval', 'application:set_env(rabbit, consumer_max_per_channel, 10).');
  });

  afterAll(() => own.broker?.remove());

  async function watched(options, handlers, workerOptions) {
    const created = fixture(rabbitmq(own.broker.url, { ...QUICK, ...options }));
    const problems = [];
    const worker = await created.work(handlers, workerOptions);
    worker.on('problem', ({ message }) => problems.push(message));
    return { ...created, worker, problems };
  }

  test('looking at dead letters deletes none and keeps their order, whatever the delivery limit', async () => {
    const job = jobOn({ name: 'limit.work', concurrency: 1 });
    const { producer, admin } = await watched(
      { queueType: 'quorum' },
      handle(job, (_, ctx) => ctx.fail('no')),
    );
    await producer.enqueueMany(job, upTo(300));
    await producer.enqueue(job, 300, { priority: 9 });
    await expect.poll(() => admin.counts(job)).toMatchObject({ dead: 301 });
    // As the command does with --url, which knows nothing of the queue's type.
    const other = fixture(rabbitmq(own.broker.url)).admin;
    const list = async (limit) =>
      (await other.dead(job, { limit })).map(({ id, payload, priority }) => [id, payload, priority]);
    const all = await list(Infinity);
    for (const _ of upTo(4)) expect(await list(5)).toEqual(all.slice(0, 5));
    expect([all.length, await list(Infinity)]).toEqual([301, all]);
  });

  test.each(['ttl', 'key'])(
    'a job that the policy %s lets out of its hold early is held again, and that is reported',
    async (name) => {
      const job = jobOn({ name: `${name}.work` });
      const lateness = [];
      const { producer, problems } = await watched(
        {},
        handle(job, (due) => lateness.push(Date.now() - due)),
      );
      await producer.enqueue(job, Date.now() + 3875, { runAt: new Date(Date.now() + 3875) });
      await expect.poll(() => lateness).toHaveLength(1);
      expect(lateness[0]).toBeGreaterThanOrEqual(0);
      expect(problems[0]).toContain('came out of its hold early');
    },
  );

  test('a message-ttl neither ends a pause nor silences a schedule', async () => {
    const [paused, scheduled] = ['long-ttl.paused-one', 'ttl.scheduled'].map((name) => jobOn({ name }));
    const ran = [];
    const handlers = [paused, scheduled].map((job) => handle(job, (name) => ran.push(name)));
    const { admin, producer } = await watched({}, handlers, {
      schedules: [schedule(scheduled, '*/2 * * * * *', 'tick')],
    });
    await admin.pause(paused);
    const { length } = await plainClient(own.broker.url);
    await expect.poll(() => length(`${paused.queue.name}.paused`)).toBe(0);
    const later = await watched({}, handlers[0]);
    await producer.enqueue(paused, 'paused');
    const before = ran.length;
    await expect.poll(() => ran.length).toBeGreaterThan(before + 1);
    expect(ran).not.toContain('paused');
    expect(await later.admin.isPaused(paused)).toBe(true);
    await admin.resume(paused);
    await expect
      .poll(() => producer.enqueue(paused, 'resumed').then(() => ran), { interval: 200 })
      .toContain('resumed');
  });

  test('a worker keeps its dead queue from expiring, and reports a hold queue that has gone', async () => {
    const job = jobOn({ name: 'expires.work' });
    const { producer, admin, problems } = await watched(
      {},
      handle(job, (_, ctx) => ctx.fail('no')),
    );
    await producer.enqueue(job, 1);
    await producer.enqueue(job, 2, { delay: '64s' });
    await sleep(3500);
    // The broker expires a quorum queue in its own time, which can be minutes.
    await (await (await plainClient(own.broker.url)).channel()).deleteQueue('expires.work.hold.0.64000');
    await expect.poll(() => problems.join()).toMatch(/has deleted .*expires\.work\.hold\.0\.\d+.*policy/);
    expect(await admin.counts(job)).toMatchObject({ dead: 1 });
  });

  test("the manual's pattern matches a work queue and none of its inner queues", async () => {
    const { producer, admin } = fixture(rabbitmq(own.broker.url));
    const job = jobOn({ name: 'shop.emails' });
    await producer.enqueueMany(job, upTo(5), { delay: '1h' });
    await expect(producer.enqueueMany(job, upTo(5))).rejects.toThrow('may be full');
    expect(await admin.counts(job)).toMatchObject({ held: 5 });
    const inner = [
      'dead',
      'paused',
      'lock',
      'migrating',
      'dead.lock',
      'hold.125',
      'hold.1.125',
      'deferred.1000',
      'cron.0a1b',
      'runs.0a1b',
    ];
    expect(inner.filter((ending) => new RegExp(SAFE_PATTERN).test(`shop.emails.${ending}`))).toEqual([]);
  });

  test('a user name and password with other letters than ASCII work', async () => {
    const url = own.broker.url.replace('guest:guest', `jörg:${encodeURIComponent('pä:ß@%41')}`);
    await expect(fixture(rabbitmq(url)).producer.enqueue(jobOn(), 1)).resolves.toBeTypeOf('string');
  });

  describe('thousands of dead letters', () => {
    async function deadLetters() {
      const job = jobOn({ concurrency: 100 });
      const created = await watched(
        { queueType: 'classic' },
        handle(job, (n, ctx) => ctx.fail(n % 2 ? 'odd' : 'even')),
      );
      await created.producer.enqueueMany(job, upTo(3000));
      await expect.poll(() => created.admin.counts(job)).toMatchObject({ dead: 3000 });
      return { job, ...created };
    }

    test('can be read and purged with ten consumers a channel, and no worker notices', async () => {
      const { job, admin, problems } = await deadLetters();
      expect(await admin.deadGroups(job)).toMatchObject([{ count: 1500 }, { count: 1500 }]);
      expect(await admin.purge(job, { reason: 'odd' })).toBe(1500);
      expect((await admin.dead(job, { limit: Infinity })).map(({ payload }) => payload)).toEqual(
        upTo(1500).map((n) => 2 * n),
      );
      expect(problems).toEqual([]);
    });

    test('can be read where the host closes a connection for its unacked messages', async () => {
      const { job, backend, problems } = await deadLetters();
      const ids = [];
      for await (const page of backend.admin.listDead(job.queue.name)) {
        if (ids.push(...page.map((entry) => entry.job.id)) !== 1250 || page.length === 0) continue;
        const connections = await own.broker.ctl('list_connections', 'pid', 'client_properties');
        await own.broker.ctl(
          'close_connection',
          /^<.*?>(?=.*holdfast admin)/m.exec(connections)[0],
          'Too many unacked',
        );
      }
      expect([ids.length, new Set(ids).size, problems]).toEqual([3000, 3000, []]);
      expect(await backend.admin.counts(job.queue.name)).toMatchObject({ dead: 3000 });
    });
  });
});
