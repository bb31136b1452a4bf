import { createHash, randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { defineMessage, handle, schedule } from 'holdfast';
import { rabbitmq } from 'holdfast/rabbitmq';
import { expect, test, vi } from 'vitest';
import { fixture, jobOn, upTo } from '../../support/fixture.ts';
import { needing, PYTHON, withoutPython } from '../../support/needs.ts';
import { node, start } from '../../support/process.ts';
import { plainClient, QUICK, url, withoutBroker } from './support.ts';

needing(withoutBroker, 'queues and holds', () => {
  test('the work, dead and expiring hold queues have the arguments that other programs declare', async () => {
    const { producer } = fixture(rabbitmq(url, { holds: 'expiring', retryGranularity: '5s', deferGranularity: '10s' }));
    const [job, flat] = [jobOn({ messageTtl: '1m' }), jobOn({ maxPriority: 0 })];
    const q = job.queue.name;
    await producer.enqueue(job, 1, { delay: 29_999 });
    await producer.defer(job, 1, '18s');
    await producer.enqueue(flat, 1);
    const hold = (ttl) => ({
      'x-message-ttl': ttl,
      'x-dead-letter-exchange': '',
      'x-dead-letter-routing-key': q,
      'x-expires': 2 * ttl,
    });
    const channel = await (await plainClient()).channel();
    const expected = [
      [q, { 'x-max-priority': 10, 'x-message-ttl': 60_000 }, 0],
      [`${q}.dead`, {}, 0],
      [`${q}.deferred.30000`, hold(30_000), 1],
      [`${q}.deferred.20000`, hold(20_000), 1],
      [flat.queue.name, {}, 1],
    ];
    for (const [name, args, messageCount] of expected) {
      await channel.checkQueue(name);
      expect(await channel.assertQueue(name, { arguments: args })).toMatchObject({ messageCount });
    }
    await expect(producer.enqueue(job, 1, { delay: '30d' })).rejects.toThrow('too long for expiring holds');
  });

  test('of the redelivered jobs that a worker holds, only the running one has a queue to count its crashes', async () => {
    const { producer, work } = fixture(rabbitmq(url));
    const job = jobOn({ concurrency: 1 });
    const ids = await Promise.all(upTo(10).map((n) => producer.enqueue(job, n)));
    const { channel, length } = await plainClient();
    const crashed = await channel();
    for (const _ of ids) await crashed.get(job.queue.name);
    await crashed.close();
    await expect.poll(() => length(job.queue.name)).toBe(10);
    const hash = (id) => createHash('sha256').update(id).digest('hex').slice(0, 16);
    const counters = async () => {
      const lengths = await Promise.all(ids.map((id) => length(`${job.queue.name}.runs.${hash(id)}`)));
      return lengths.filter((found) => found !== 'missing');
    };

    const seen = [];
    await work(handle(job, async () => void seen.push(await counters())));
    await expect.poll(() => seen.length).toBe(10);
    expect(seen[0]).toEqual([1]);
    await expect.poll(counters).toEqual([]);
  });

  test('a thousand different delays need only the ladder levels up to the longest', async () => {
    const { producer, admin } = fixture(rabbitmq(url));
    const job = jobOn();
    await Promise.all(
      upTo(1000).map((n) => producer.enqueue(job, n, { runAt: new Date(Date.now() + 70_000 + n * 50) })),
    );
    const { length } = await plainClient();
    expect([await length(`${job.queue.name}.hold.0.64000`), await length(`${job.queue.name}.hold.0.128000`)]).toEqual([
      1000,
      'missing',
    ]);
    await producer.enqueue(job, 1, { delay: '3650d' });
    await expect.poll(() => admin.counts(job)).toEqual({ ready: 0, running: null, held: 1001, dead: 0 });
  });

  test('a delay of several bits passes through each of its levels, and is not early', async () => {
    const { producer, work } = fixture(rabbitmq(url, { retryGranularity: 1 }));
    const job = jobOn();
    const late = [];
    await work(handle(job, (due) => late.push(Date.now() - due)));
    for (const delay of [1375, 125, 250, 625, 875]) await producer.enqueue(job, Date.now() + delay, { delay });
    await expect.poll(() => late.length).toBe(5);
    expect(late.filter((by) => by < 0)).toEqual([]);
  });

  test('a name too long for its suffixes is refused at start-up', async () => {
    const { work } = fixture(rabbitmq(url));
    await expect(work(handle(jobOn({ name: 'q'.repeat(240) }), () => {}))).rejects.toThrow('is too long');
  });

  test('a queue that is deleted is declared again, by a producer and by a worker', async () => {
    const { producer, work } = fixture(rabbitmq(url));
    const job = jobOn();
    const channel = await (await plainClient()).channel();
    await producer.enqueue(job, 0);
    await channel.deleteQueue(job.queue.name);
    await Promise.all([producer.enqueue(job, 1), producer.enqueue(job, 2)]);
    const ran = [];
    await work(handle(job, (n) => ran.push(n)));
    await expect.poll(() => ran).toEqual([1, 2]);
    await producer.enqueue(job, 3, { delay: '1s' });
    await expect.poll(() => ran).toEqual([1, 2, 3]);
    await channel.deleteQueue(job.queue.name);
    await producer.enqueue(job, 4, { delay: '1s' });
    await expect.poll(() => ran).toEqual([1, 2, 3, 4]);
  });

  test('jobs that version 0.1.0 left in its hold queues are counted, and come out also after a deletion of their queue', async () => {
    const { admin, backend, producer, work } = fixture(rabbitmq(url));
    const job = jobOn();
    const q = job.queue.name;
    await backend.declare(job.queue);
    const channel = await (await plainClient()).channel();
    for (const level of upTo(5)) {
      const [name, below] = [level, level - 1].map((one) => `${q}.hold.${125 * 2 ** one}`);
      const bit = (value) => `${'*.'.repeat(level)}${value}.#`;
      const onward =
        level === 0
          ? { 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': q }
          : { 'x-dead-letter-exchange': below };
      const kept = {
        'x-queue-type': 'quorum',
        'x-dead-letter-strategy': 'at-least-once',
        'x-overflow': 'reject-publish',
      };
      await channel.assertExchange(name, 'topic');
      await (level === 0 ? channel.bindQueue(q, name, bit(0)) : channel.bindExchange(below, name, bit(0)));
      await channel.assertQueue(name, { arguments: { ...kept, ...onward, 'x-message-ttl': 125 * 2 ** level } });
      await channel.bindQueue(name, name, bit(1));
    }
    await producer.enqueue(job, 'new', { delay: '1h' });
    const envelope = {
      job_id: randomUUID(),
      job_type: 'work',
      queue: q,
      attempt: 2,
      enqueued_at_ms: 1,
      payload: 'old',
    };
    channel.publish(`${q}.hold.2000`, '0.1.0.0.1', Buffer.from(JSON.stringify(envelope)), { persistent: true });
    await channel.waitForConfirms();
    expect(await admin.counts(job)).toMatchObject({ held: 2 });
    await channel.deleteQueue(q);
    const ran = [];
    await work(handle(job, (name) => ran.push(name)));
    await expect.poll(() => ran).toEqual(['old']);
  });

  test('each priority that jobs are held at has hold queues of its own, which all processes agree on', async () => {
    const job = jobOn({ maxPriority: 40 });
    const priorities = [0, 1, 4, 30, 31, 40];
    const producers = upTo(2).map(() => fixture(rabbitmq(url)).producer);
    await Promise.all(
      producers.map(async (producer, n) => {
        for (const priority of n ? priorities : priorities.toReversed())
          await producer.enqueue(job, 1, { priority, delay: 31_000 });
      }),
    );
    const { length } = await plainClient();
    const lengths = await Promise.all(upTo(6).map((ladder) => length(`${job.queue.name}.hold.${ladder}.16000`)));
    // RabbitMQ 4.3 tells 32 priorities apart, so 31 and 40 are one.
    expect(lengths.toSorted()).toEqual([2, 2, 2, 2, 4, 'missing']);
    expect(await fixture(rabbitmq(url)).admin.counts(job)).toMatchObject({ held: 12 });
  });

  test('a hold that can never be stored makes a dead letter that says why', async () => {
    const { producer, admin, work } = fixture(rabbitmq(url, { holds: 'expiring' }));
    const job = jobOn();
    await work(handle(job, (how, ctx) => ctx[how]('30d', 'next month')));
    await producer.enqueueMany(job, ['retryAfter', 'defer']);
    const letter = { cause: 'fatal', reason: expect.stringMatching(/too long for expiring holds.*next month/) };
    await expect.poll(() => admin.dead(job)).toMatchObject([letter, letter]);
  });

  test.each(['paused', 'lock', 'dead', 'hold.0.125'])(
    'a queue whose name ends in .%s is refused at start-up',
    async (ending) => {
      const job = jobOn({ name: `${jobOn().queue.name}.${ending}` });
      await expect(fixture(rabbitmq(url)).work(handle(job, () => {}))).rejects.toThrow('for the inner workings');
    },
  );

  test('one that exists already goes on, and its jobs are not taken for the pause of another', async () => {
    const { producer, admin, work } = fixture(rabbitmq(url));
    const owner = jobOn();
    const old = jobOn({ name: `${owner.queue.name}.paused`, maxPriority: 0 });
    const channel = await (await plainClient()).channel();
    await channel.assertQueue(old.queue.name);
    await producer.enqueue(old, 1);
    for (const call of [() => work(handle(owner, () => {})), () => admin.isPaused(owner), () => admin.resume(owner)])
      await expect(call()).rejects.toThrow('Rename one of the two');
    expect(await admin.counts(old)).toMatchObject({ ready: 1 });
  });

  test('every worker goes on whose queue is deleted just as it subscribes', async () => {
    const { producer, work } = fixture(rabbitmq(url));
    const { channel } = await plainClient();
    const deleting = await channel();
    const jobs = upTo(40).map(() => jobOn());
    const ran = new Set();
    for (const [n, job] of jobs.entries()) {
      await work(handle(job, () => ran.add(n)));
      if (n % 4) await sleep(n % 4);
      await deleting.deleteQueue(job.queue.name);
    }
    for (const job of jobs) await producer.enqueue(job, 1);
    await expect.poll(() => ran.size).toBe(40);
  });

  test('a schedule that is changed is retired, with its queue', async () => {
    const { backend, work } = fixture(rabbitmq(url));
    const job = jobOn();
    for (const cron of ['0 9 1 * *', '0 10 1 * *'])
      await (
        await work(
          handle(job, () => {}),
          { schedules: [schedule(job, cron, null)] },
        )
      ).stop();
    expect(await backend.schedules.names(job.queue.name)).toEqual(['work 0 10 1 * * UTC']);
  });

  test('a slow job does not delay the acks of the others', async () => {
    const { producer, work, backend } = fixture(rabbitmq(url));
    const job = jobOn({ concurrency: 2, prefetch: 2 });
    const ran = new Set();
    await producer.enqueueMany(job, upTo(50));
    const worker = await work(
      handle(job, (n) => ran.add(n) && n === 0 && new Promise(() => {})),
      { shutdownTimeout: 0 },
    );
    await expect.poll(() => ran.size).toBe(50);
    await worker.stop();
    expect(await backend.admin.counts(job.queue.name)).toMatchObject({ ready: 1 });
  });

  test('what RabbitMQ cannot do is refused with a reason', async () => {
    const { producer, admin } = fixture(rabbitmq(url));
    await expect(producer.enqueue(jobOn(), 1, { unique: 'key' })).rejects.toThrow('cannot keep jobs unique');
    await expect(admin.cancel('q', 'id')).rejects.toMatchObject({ code: 'unsupported' });
  });
});

needing(withoutBroker, 'old deployments', () => {
  async function oldQueue(count) {
    const job = jobOn({ concurrency: 1 });
    const client = await plainClient();
    const channel = await client.channel();
    const fill = async (queue, numbers, options) => {
      for (const payload of numbers) {
        const envelope = {
          job_id: randomUUID(),
          job_type: 'work',
          queue: job.queue.name,
          attempt: 1,
          enqueued_at_ms: 1,
          payload,
        };
        channel.sendToQueue(queue, Buffer.from(JSON.stringify(envelope)), { persistent: true, ...options });
      }
      await channel.waitForConfirms();
    };
    await channel.assertQueue(job.queue.name);
    await fill(job.queue.name, upTo(count));
    return { job, q: job.queue.name, ...client, channel, fill, ...fixture(rabbitmq(url)) };
  }

  async function drained({ job, work }, count) {
    const ran = new Set();
    await work(handle(job, (n) => ran.add(n)));
    await expect.poll(() => ran.size).toBe(count);
    return [...ran];
  }

  test('other arguments stop the start with both ways forward, and harm nothing else', async () => {
    const { job, q, work, producer } = await oldQueue(1);
    const other = jobOn();
    const ran = [];
    await work(handle(other, (n) => ran.push(n)));
    const error = new RegExp(`${q} exists with another x-max-priority.*holdfast migrate.*maxPriority: 0`);
    await expect(work(handle(job, () => {}))).rejects.toThrow(error);
    const [refused, accepted] = await Promise.allSettled([producer.enqueue(job, 1), producer.enqueue(other, 'fine')]);
    expect([refused.reason.message, accepted.status]).toEqual([expect.stringMatching(error), 'fulfilled']);
    await work(handle(jobOn({ name: q, maxPriority: 0 }), (n) => ran.push(n)));
    await expect.poll(() => ran.toSorted()).toEqual([0, 'fine']);
  });

  test('a migration keeps every job and the order, and empties q.retry', async () => {
    const old = await oldQueue(1000);
    const { job, q, admin, channel, fill, length } = old;
    await channel.assertQueue(`${q}.retry`, { deadLetterExchange: '', deadLetterRoutingKey: q });
    await fill(`${q}.retry`, [1000, 1001], { expiration: 600_000 });
    const plan = await admin.planMigration(job.queue);
    expect(plan).toEqual([
      expect.stringContaining(`2 jobs of ${q}.retry`),
      expect.stringContaining('x-max-priority, and keep its 1000 jobs'),
    ]);
    expect([await length(q), await length(`${q}.dead`)]).toEqual([1000, 'missing']);
    await admin.migrate(job.queue);
    expect([await length(`${q}.retry`), await length(`${q}.migrating`), await admin.planMigration(job.queue)]).toEqual([
      'missing',
      'missing',
      [],
    ]);
    expect(await drained(old, 1002)).toEqual(upTo(1002));
  });

  test('a migration that is killed on the way out and on the way back can be resumed', async () => {
    const old = await oldQueue(10_000);
    const script = `import { createAdmin, defineQueues } from 'holdfast'; import { rabbitmq } from 'holdfast/rabbitmq';
      await createAdmin({ backend: rabbitmq(process.env.URL) }).migrate(defineQueues({ q: { name: process.env.Q } }).q);`;
    let most = 0;
    for (const halfWay of [(sheltered) => sheltered > 3000, (sheltered) => most > 9000 && sheltered < 7000]) {
      const migrating = node(['--input-type=module', '-e', script], { env: { URL: url, Q: old.q } });
      await expect
        .poll(async () => {
          const sheltered = Number(await old.length(`${old.q}.migrating`)) || 0;
          most = Math.max(most, sheltered);
          return halfWay(sheltered);
        })
        .toBe(true);
      await migrating.kill();
      await sleep(200);
    }
    expect(await old.admin.migrate(old.job.queue)).toEqual([expect.stringContaining('Finish recreating')]);
    expect(await drained(old, 10_000)).toEqual(upTo(10_000));
  });

  test('a migration refuses a queue that is in use, or that it could not delete safely', async () => {
    const { job, q, admin, channel, fill } = await oldQueue(0);
    const feeding = setInterval(() => fill(q, [1]), 50);
    await expect(admin.migrate(job.queue).finally(() => clearInterval(feeding))).rejects.toThrow('Stop its producers');
    await channel.consume(q, () => {});
    await expect(admin.migrate(job.queue)).rejects.toThrow('Stop its workers first');
    const replicated = jobOn();
    await fixture(rabbitmq(url, { queueType: 'quorum' })).producer.enqueue(replicated, 1);
    await expect(admin.migrate(replicated.queue)).rejects.toThrow('is a quorum queue');
  });
});

needing(withoutBroker || withoutPython('pika'), 'sharing queues with Python', () => {
  async function pika(verb, ...args) {
    const { code, stdout, stderr } = await start(PYTHON, ['test/fixtures/pika_peer.py', verb, url, ...args]).ended;
    expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
    return stdout && JSON.parse(stdout);
  }

  test('Python reads the envelope and properties of a job', async () => {
    const job = jobOn();
    const id = await fixture(rabbitmq(url)).producer.enqueue(
      job,
      { to: 'ü' },
      { correlationId: 'order-17', priority: 3 },
    );
    const { body, ...properties } = await pika('take', job.queue.name);
    const counters = { attempt: 1, enqueued_at_ms: expect.any(Number), deferrals: 0, priority: 3 };
    expect(JSON.parse(body)).toEqual({
      job_id: id,
      job_type: 'work',
      queue: job.queue.name,
      ...counters,
      correlation_id: 'order-17',
      payload: { to: 'ü' },
    });
    const headers = { 'x-attempt': 1, 'x-deferrals': 0 };
    expect(properties).toEqual({
      content_type: 'application/json',
      delivery_mode: 2,
      message_id: id,
      type: 'work',
      priority: 3,
      headers,
    });
  });

  test("Python's old envelope is retried with its headers as they were, and Python reads its dead letter", async () => {
    const job = jobOn({ retry: { maxAttempts: 2, backoff: 1 } });
    const seen = [];
    await fixture(rabbitmq(url)).work(
      handle(job, (payload, ctx) => seen.push([payload, ctx.deferrals, ctx.priority, ctx.headers]) && ctx.retry('no')),
    );
    const envelope = `{"job_id":"${randomUUID()}","job_type":"work","queue":"q","attempt":1,"enqueued_at_ms":1,"payload":9007199254740993}`;
    await pika('send', job.queue.name, envelope, JSON.stringify({ headers: { 'X-Shard': 7 }, correlation_id: 'c' }));
    const dead = await pika('take', `${job.queue.name}.dead`);
    expect(seen).toEqual(upTo(2).map(() => [9007199254740993n, 0, 0, { 'x-shard': '7' }]));
    expect(dead.body).toContain('"payload":9007199254740993');
    expect(dead).toMatchObject({
      correlation_id: 'c',
      headers: { 'X-Shard': 7, 'x-death-reason': 'no', 'x-original-queue': job.queue.name, 'x-attempts': 2 },
    });
    expect(dead.headers).not.toHaveProperty('x-death');
  });

  test('messages go both ways, and one with huge headers is kept as a dead letter', async () => {
    const [inbound, outbound] = upTo(2).map(() => defineMessage(`test.${randomUUID()}`));
    const { producer, admin, work } = fixture(rabbitmq(url));
    await work(handle(inbound, ({ n }, ctx) => producer.enqueue(outbound, { n: n + ctx.attempt })));
    await pika(
      'send',
      inbound.name,
      '{"n":0}',
      JSON.stringify({ headers: { huge: 'x'.repeat(100_000), small: 'kept' } }),
    );
    await pika('send', inbound.name, '{"n":10}', JSON.stringify({ headers: { 'x-ruststream-retry-count': 2 } }));
    await expect.poll(() => admin.counts(outbound)).toMatchObject({ ready: 1 });
    expect(await pika('take', outbound.name)).toMatchObject({ body: '{"n":13}' });
    await expect
      .poll(() => admin.dead(inbound))
      .toMatchObject([{ cause: 'decode', payload: { n: 0 }, headers: { small: 'kept' } }]);
  });
});

needing(withoutBroker, "queuey's format", () => {
  async function take(queue) {
    const channel = await (await plainClient()).channel();
    const { content, properties } = await vi.waitUntil(() => channel.get(queue, { noAck: true }), 30_000);
    return { text: content.toString(), ...properties };
  }

  test('producer.defer counts no deferral on the wire, and one in ctx, through a retry and a redrive', async () => {
    const { producer, admin, work } = fixture(rabbitmq(url, QUICK));
    const job = jobOn({ retry: { maxAttempts: 2, backoff: 0 } });
    await producer.defer(job, 1, 0);
    const { text, headers } = await take(job.queue.name);
    expect([JSON.parse(text).deferrals, headers['x-deferrals']]).toEqual([0, 0]);
    const rounds = [];
    await work(
      handle(job, (_, ctx) => {
        rounds.push([ctx.attempt, ctx.deferrals, ctx.priority]);
        return rounds.length < 3 && ctx.retry();
      }),
    );
    await producer.defer(job, 1, 0);
    await expect.poll(() => admin.dead(job)).toMatchObject([{ deferrals: 1 }]);
    expect(JSON.parse((await admin.dead(job))[0].body).deferrals).toBe(0);
    await admin.redrive(job);
    await expect
      .poll(() => rounds)
      .toEqual([
        [1, 1, 10],
        [2, 1, 0],
        [1, 0, 0],
      ]);
  });

  test.each(['outRetry', 'deadLetter'])(
    'a job that leaves through %s names its new queue, and keeps x-attempt',
    async (slot) => {
      const { producer, work } = fixture(rabbitmq(url));
      const [job, other] = [jobOn({ retry: { backoff: 0 } }), jobOn()];
      await work(
        handle(job, (_, ctx) => (slot === 'outRetry' ? ctx.retry() : ctx.fail('no')), { [slot]: { to: other.queue } }),
      );
      await producer.enqueue(job, 1);
      const { text, headers } = await take(other.queue.name);
      const attempt = slot === 'outRetry' ? 2 : 1;
      expect([JSON.parse(text), headers]).toMatchObject([
        { queue: other.queue.name, attempt },
        { 'x-attempt': attempt },
      ]);
    },
  );

  test('a malformed body becomes a dead letter with no new properties', async () => {
    const job = jobOn();
    await fixture(rabbitmq(url)).work(handle(job, () => {}));
    (await (await plainClient()).channel()).sendToQueue(job.queue.name, Buffer.from('nonsense'));
    expect(await take(`${job.queue.name}.dead`)).toMatchObject({
      text: 'nonsense',
      type: undefined,
      messageId: undefined,
    });
  });

  test('a dead letter with no time of death or id can be chosen by what was shown, but is not taken for old', async () => {
    const { backend, admin } = fixture(rabbitmq(url));
    const job = jobOn();
    await backend.declare(job.queue);
    const channel = await (await plainClient()).channel();
    const envelope = JSON.stringify({
      job_id: randomUUID(),
      job_type: 'work',
      attempt: 3,
      enqueued_at_ms: 5000,
      payload: 1,
    });
    for (const body of [envelope, 'nonsense', 'more nonsense'])
      channel.sendToQueue(`${job.queue.name}.dead`, Buffer.from(body), {
        headers: { 'x-death-reason': 'no', 'x-attempts': 3 },
      });
    await channel.waitForConfirms();
    const letters = await admin.dead(job);
    expect(await admin.purge(job, { olderThan: '1d' })).toBe(0);
    expect(await admin.redrive(job, { ids: [letters[0].id] })).toBe(1);
    expect(await admin.purge(job, { ids: [letters[1].id] })).toBe(1);
    expect(await admin.purge(job, { diedBy: (await admin.deadGroups(job))[0].lastDiedAt })).toBe(1);
  });
});
