import { once } from 'node:events';
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { defineMessage, handle, raw } from 'holdfast';
import { memory } from 'holdfast/memory';
import { zmqFanout, zmqQueue, zmqRpc } from 'holdfast/zeromq';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { curveKeyPair, Dealer, Pull, Push } from 'zeromq';
import { z } from 'zod';
import { fixture, upTo } from '../../support/fixture.ts';
import { freePort } from '../../support/ports.ts';
import { node } from '../../support/process.ts';
import { scratchDir, scratchFile } from '../../support/scratch.ts';

const ANY_PORT = 'tcp://127.0.0.1:0';
const jobs = defineMessage('jobs', { retry: { backoff: 10 } });
const end = (create, options) => fixture(create({ store: memory(), ...options }));

async function pair(create, handlers, bindOptions, connectOptions) {
  const server = end(create, { bind: ANY_PORT, ...bindOptions });
  const worker = await server.work(handlers);
  return { ...server, worker, client: end(create, { connect: server.backend.address, ...connectOptions }) };
}

function bare(Kind, address) {
  const socket = new Kind({ linger: 0 });
  onTestFinished(() => socket.close());
  if (address) socket.connect(address);
  return socket;
}

describe('frames', () => {
  test('a message is three frames, and a forwarded copy adds only its count', async () => {
    const pull = bare(Pull);
    await pull.bind(ANY_PORT);
    const out = end(zmqQueue, { connect: pull.lastEndpoint });
    await out.producer.enqueue(jobs, { id: 7 });
    expect((await pull.receive()).map(String)).toEqual(['jobs', '', '{"id":7}']);
    const { client } = await pair(
      zmqQueue,
      handle(jobs, (_, ctx) => ctx.retry(), { outRetry: { backend: out.backend } }),
    );
    await client.producer.enqueue(jobs, { id: 7 }, { headers: { 'X-Tenant': 'acme' } });
    expect((await pull.receive()).map(String)).toEqual([
      'jobs',
      'x-tenant: acme\nx-ruststream-retry-count: 1',
      '{"id":7}',
    ]);
  });

  test('a reader is lenient, and what is malformed becomes a dead letter with its frames', async () => {
    const seen = [];
    const { backend, admin } = await pair(
      zmqQueue,
      handle(jobs, (n, ctx) => seen.push([n, ctx.name, ctx.attempt, ctx.headers])),
    );
    const push = bare(Push, backend.address);
    const messages = [
      ['1'],
      ['other', '2'],
      ['a', 'b', 'c', 'd'],
      ['jobs', 'no colon', '0'],
      ['jobs', Buffer.of(0x61, 0x3a, 0xff), '0'],
      ['jobs', '', '{'],
      ['jobs', '\r\n A : 1\r\na: x:y\r\n__proto__: p\nx-ruststream-retry-count: 3x', '3'],
    ];
    for (const frames of messages) await push.send(frames);
    const headers = JSON.parse('{"a":"x:y","__proto__":"p","x-ruststream-retry-count":"3x"}');
    await expect
      .poll(() => seen)
      .toEqual([
        [1, 'jobs', 1, {}],
        [2, 'other', 1, {}],
        [3, 'jobs', 1, headers],
      ]);
    await expect.poll(async () => (await admin.dead(jobs)).map(({ cause }) => cause)).toEqual(Array(4).fill('decode'));
    expect((await admin.dead(jobs))[0]).toMatchObject({
      body: Buffer.from('abcd'),
      headers: { 'x-holdfast-frames': '1,1,1,1' },
    });
  });

  test('several handlers are chosen by name, over ipc too, and an unknown name is kept', async () => {
    const seen = [];
    const [a, b] = ['a', 'b'].map((name) => defineMessage(name));
    const handlers = [a, b].map((message) => handle(message, (n) => seen.push(message.name + n)));
    const { client, admin } = await pair(zmqQueue, handlers, { bind: `ipc://${scratchFile('jobs.sock')}` });
    for (const [n, message] of [b, jobs, a].entries()) await client.producer.enqueue(message, n);
    await expect.poll(() => seen).toEqual(['b0', 'a2']);
    await expect.poll(() => admin.dead(a)).toMatchObject([{ cause: 'no-handler', name: 'jobs', payload: 1 }]);
  });

  test('an oversized message is refused by a holdfast sender, and from another one stops nothing', async () => {
    const seen = [];
    const small = { maxFrameBytes: 1000 };
    const { client, backend } = await pair(
      zmqQueue,
      handle(jobs, (n) => seen.push(n)),
      small,
      small,
    );
    for (const delay of [0, 100])
      await expect(client.producer.enqueue(jobs, 'x'.repeat(2000), { delay })).rejects.toThrow('maxFrameBytes');
    await bare(Push, backend.address).send(['jobs', '', JSON.stringify('x'.repeat(2000))]);
    await sleep(100);
    await client.producer.enqueue(jobs, 1);
    await expect.poll(() => seen).toEqual([1]);
  });
});

describe('the store', () => {
  test('keeps a message that an old worker has no handler for, until a new one has', async () => {
    const [other, added] = [defineMessage('other'), defineMessage('added')];
    const seen = [];
    const handlers = [jobs, other, added].map((message) =>
      handle(message, (n, ctx) => seen.push([ctx.queue, n, ctx.attempt, ctx.headers])),
    );
    const server = end(zmqQueue, { bind: ANY_PORT });
    const old = await server.work(handlers.slice(0, 2), { rolloutGrace: '1m' });
    await end(zmqQueue, { connect: server.backend.address }).producer.enqueue(added, 1);
    await expect.poll(() => server.admin.counts(jobs)).toMatchObject({ held: 1 });
    await old.stop();
    await server.work(handlers);
    await expect.poll(() => seen).toEqual([['added', 1, 1, {}]]);
  });

  test('is not written to for a message that succeeds', async () => {
    const store = memory();
    const publish = vi.spyOn(store, 'enqueue');
    let done = 0;
    const { client } = await pair(
      zmqQueue,
      handle(jobs, () => done++),
      { store },
    );
    await client.producer.enqueueMany(jobs, upTo(2000));
    await expect.poll(() => done).toBe(2000);
    expect(publish).not.toHaveBeenCalled();
  });

  test('takes everything that was received and not handled at a graceful stop', async () => {
    const seen = new Set();
    const { client, worker, admin } = await pair(
      zmqQueue,
      handle(jobs, (n) => sleep(seen.add(n).size < 40 ? 100 : 0)),
    );
    await client.producer.enqueueMany(jobs, upTo(5000));
    await worker.stop();
    expect((await admin.counts(jobs)).ready).toBe(5000 - seen.size);
    await worker.start();
    await expect.poll(() => seen.size).toBe(5000);
  });

  test('takes the running jobs too, if the backend is closed under its worker', async () => {
    const store = memory();
    const { client, worker, backend } = await pair(
      zmqQueue,
      handle(jobs, (_, ctx) => sleep(300).then(() => ctx.retry())),
      { store },
    );
    await client.producer.enqueueMany(jobs, upTo(20));
    await expect.poll(() => worker.load.busy).toBe(16);
    await Promise.all([worker.stop(), backend.close()]);
    expect(await store.admin.counts('jobs')).toMatchObject({ ready: 20 });
  });

  test('is not waited for without end by a stop, while a sender keeps sending', async () => {
    const { backend, worker } = await pair(
      zmqQueue,
      handle(jobs, () => {}),
    );
    const flood = `import { Push } from 'zeromq'; const push = new Push({ linger: 0 }); push.connect('${backend.address}');
      console.log('sending');
      for (const end = Date.now() + 20000; Date.now() < end; await new Promise((go) => setTimeout(go, 2))) await push.send(['jobs', '', '1']);`;
    const sender = node(['--input-type=module', '-e', flood]);
    await new Promise((resolve) => worker.on('done', resolve));
    await worker.stop();
    expect(sender.child.exitCode).toBe(null);
  });

  test('keeps a delayed send for the next sender', async () => {
    const seen = [];
    const store = memory();
    const { client, backend } = await pair(
      zmqQueue,
      handle(jobs, (n, ctx) => seen.push([n, ctx.headers])),
      {},
      { store },
    );
    await client.producer.enqueue(jobs, 1, { delay: 300 });
    await client.backend.close();
    await end(zmqQueue, { connect: backend.address, store }).backend.open();
    await expect.poll(() => seen).toEqual([[1, {}]]);
  });

  test('by default is a file for each fan-out subscriber, so a copy returns only to the one that failed', async () => {
    const cwd = vi.spyOn(process, 'cwd').mockReturnValue(scratchDir());
    onTestFinished(() => cwd.mockRestore());
    const publisher = end(zmqFanout, { bind: ANY_PORT });
    const connect = await publisher.backend.open();
    const seen = [[], []];
    for (const [index, own] of seen.entries()) {
      const run = (n, ctx) =>
        own.push(`${ctx.name} ${n} ${ctx.attempt}`) && n === 1 && index === 0 && ctx.attempt < 3 && ctx.retryAfter(10);
      await fixture(zmqFanout({ connect })).work(handle(defineMessage('orders'), run));
    }
    const created = defineMessage('orders.created');
    await expect
      .poll(() => publisher.producer.enqueue(created, 0).then(() => seen.every((own) => own.length > 0)))
      .toBe(true);
    await publisher.producer.enqueue(created, 1);
    const ofTheJob = () => seen.map((own) => own.filter((line) => line.includes(' 1 ')));
    await expect
      .poll(ofTheJob)
      .toEqual([[1, 2, 3].map((attempt) => `orders.created 1 ${attempt}`), ['orders.created 1 1']]);
    expect(readdirSync(join(process.cwd(), '.holdfast')).filter((name) => name.endsWith('.db'))).toHaveLength(2);
  });
});

describe('start-up refuses', () => {
  test('a dead-letter destination that feeds back, or cannot work', async () => {
    const bind = `tcp://127.0.0.1:${await freePort()}`;
    const other = handle(defineMessage('other'), () => {});
    const starting = (create, deadLetter, ...more) =>
      end(create, { bind }).work([handle(jobs, () => {}, { deadLetter }), ...more]);
    await expect(starting(zmqQueue, { to: 'dead' })).rejects.toThrow('would feed back');
    await expect(starting(zmqQueue, { to: 'dead', backend: end(zmqQueue, { connect: bind }).backend })).rejects.toThrow(
      'would feed back',
    );
    await expect(starting(zmqFanout, { to: 'jobs.dead' })).rejects.toThrow('would feed back');
    await expect(starting(zmqQueue, { to: 'dead' }, other)).rejects.toThrow('cannot send dead from the receiving end');
  });

  test('keys among connected workers, which cannot hold', async () => {
    const starting = end(zmqQueue, { connect: `tcp://127.0.0.1:${await freePort()}` }).work(
      handle(jobs, () => {}, { key: String }),
    );
    await expect(starting).rejects.toThrow('exclusive: false');
  });

  test('an ipc path that a live worker has bound, or that holds a file', async () => {
    const bind = `ipc://${scratchDir()}/jobs.sock`;
    const seen = [];
    const handler = handle(jobs, (n) => seen.push(n));
    const { client, worker } = await pair(zmqQueue, handler, { bind });
    await expect(end(zmqQueue, { bind }).work(handler)).rejects.toThrow('Address already in use');
    await client.producer.enqueue(jobs, 1);
    await expect.poll(() => seen).toEqual([1]);
    await worker.stop();
    await end(zmqQueue, { bind }).work(handler);

    const file = scratchFile();
    writeFileSync(file, 'precious');
    await expect(end(zmqQueue, { bind: `ipc://${file}` }).work(handler)).rejects.toThrow('not a socket');
    expect(readFileSync(file, 'utf8')).toBe('precious');
  });

  test.each([
    { bind: 'tcp://127.0.0.1:70000' },
    { bind: 'ipc://~/jobs.sock' },
    { bind: 'ipc://jobs.sock ' },
    { connect: 'tcp://127.0.0.1:0' },
    { connect: 'tcp://*:5555' },
    { connect: 'tcp://user:secret@127.0.0.1:5555' },
  ])('an endpoint that libzmq would misread: %j', (options) => {
    expect(() => zmqQueue(options)).toThrow(/^(?!.*secret).*an endpoint like/);
  });

  test('listening beyond loopback without CURVE or an opt-out', () => {
    for (const bind of ['tcp://*:5555', 'tcp://0.0.0.0:5555', 'tcp://127.0.0.1.example.com:5555']) {
      expect(() => zmqQueue({ bind })).toThrow(/curve.*insecure: true.*RustStream/);
      expect(() => zmqQueue({ bind, insecure: true })).not.toThrow();
    }
    expect(() => zmqQueue({ bind: ANY_PORT, curve: { secretKey: 'hunter2', clients: [] } })).toThrow(
      /40 Z85 characters$/,
    );
  });
});

describe('peers', () => {
  test.each([zmqQueue, zmqFanout, zmqRpc])('with none, an enqueue fails after its wait (%#)', async (create) => {
    const { producer } = end(create, { connect: `tcp://127.0.0.1:${await freePort()}`, sendTimeout: 200 });
    await expect(producer.enqueue(jobs, 1)).rejects.toThrow(/No peer .* within 200 ms/);
  });

  test('a port that accepts and says nothing is no peer', async () => {
    const silent = createServer((socket) => socket.resume().on('error', () => {})).listen(0, '127.0.0.1');
    onTestFinished(() => void silent.close());
    await once(silent, 'listening');
    const { producer } = end(zmqQueue, { connect: `tcp://127.0.0.1:${silent.address().port}`, sendTimeout: 300 });
    await expect(producer.enqueue(jobs, 1)).rejects.toThrow('No peer');
  });

  test('with none, close rejects the enqueue and the process exits', async () => {
    const script = `import { createProducer, defineMessage } from 'holdfast'; import { zmqQueue } from 'holdfast/zeromq';
      const backend = zmqQueue({ bind: '${ANY_PORT}', sendTimeout: '1h' });
      createProducer({ backend }).enqueue(defineMessage('jobs'), 1).catch(({ code }) => console.log(code));
      setTimeout(() => backend.close(), 100);`;
    expect(await node(['--input-type=module', '-e', script]).ended).toMatchObject({ code: 0, stdout: 'closed\n' });
  });

  test('what a process sent just before it closed and exited arrives', async () => {
    let done = 0;
    const { backend } = await pair(
      zmqQueue,
      handle(jobs, () => done++),
    );
    const script = `import { createProducer, defineMessage } from 'holdfast'; import { zmqQueue } from 'holdfast/zeromq';
      const backend = zmqQueue({ connect: '${backend.address}' });
      await createProducer({ backend }).enqueueMany(defineMessage('jobs'), Array(5000).fill('x'.repeat(5000)));
      await backend.close();`;
    expect(await node(['--input-type=module', '-e', script]).ended).toMatchObject({ code: 0 });
    await expect.poll(() => done).toBe(5000);
  });

  test.each([zmqQueue, zmqFanout])(
    'a slow worker holds the sender back for longer than that wait, and loses nothing (%#)',
    async (create) => {
      const bytes = defineMessage('bytes', { codec: raw });
      let done = 0;
      const limits = { highWaterMark: 10, sendTimeout: 300 };
      const { client, worker } = await pair(
        create,
        handle(bytes, () => done++),
        limits,
        limits,
      );
      worker.pause();
      const sending = client.producer.enqueueMany(bytes, Array(500).fill(Buffer.alloc(100_000)));
      expect(await Promise.race([sending, sleep(1000, 'held back')])).toBe('held back');
      worker.resume();
      await sending;
      await expect.poll(() => done).toBe(500);
    },
  );

  test('either side can restart', async () => {
    const seen = [];
    const { client, worker, backend } = await pair(
      zmqQueue,
      handle(jobs, (n) => seen.push(n)),
      // Not port 0: while the worker is stopped, the system could give that one to another connection.
      { bind: `tcp://127.0.0.1:${await freePort()}` },
    );
    await client.producer.enqueue(jobs, 1);
    await worker.stop();
    await sleep(50);
    const waiting = client.producer.enqueue(jobs, 2);
    await worker.start();
    await waiting;
    await client.backend.close();
    await end(zmqQueue, { connect: backend.address }).producer.enqueue(jobs, 3);
    await expect.poll(() => seen.toSorted()).toEqual([1, 2, 3]);
  });

  test('a connecting worker that was sent a frame over its limit says so, and connects again', async () => {
    const push = bare(Push);
    await push.bind(ANY_PORT);
    const { backend, work } = end(zmqQueue, { connect: push.lastEndpoint, maxFrameBytes: 1000 });
    const seen = [];
    const errors = [];
    const worker = await work(handle(jobs, (n) => seen.push(n)));
    worker.on('problem', (error) => errors.push(error.message));
    await expect.poll(() => backend.connected).toBe(true);
    await push.send(['jobs', '', 'x'.repeat(2000)]);
    await expect.poll(() => backend.connected).toBe(false);
    await expect.poll(() => errors).toEqual([expect.stringContaining('maxFrameBytes')]);
    await push.send(['jobs', '', '1']);
    await expect.poll(() => seen).toEqual([1]);
    expect(backend.connected).toBe(true);
  });

  test.each([zmqQueue, zmqFanout, zmqRpc])('a refused CURVE client gets in once it is listed (%#)', async (create) => {
    const [server, own] = upTo(2).map(() => curveKeyPair());
    const bind = `tcp://127.0.0.1:${await freePort()}`;
    const seen = [];
    const handler = handle(jobs, (n) => seen.push(n));
    const serve = (clients) => end(create, { bind, curve: { secretKey: server.secretKey, clients } }).work(handler);
    const refusing = await serve([server.publicKey]);
    const client = end(create, { connect: bind, curve: { serverKey: server.publicKey, ...own }, sendTimeout: 3000 });
    await expect(client.producer.enqueue(jobs, 1)).rejects.toThrow(/No peer.*Check the CURVE keys/);
    await refusing.stop();
    await serve([own.publicKey]);
    await client.producer.enqueue(jobs, 2);
    await expect.poll(() => seen).toEqual([2]);
  });

  test('of two workers that bind one ipc path at once, one gets it, and binds it again if it is removed', async () => {
    const path = join(scratchDir(), 'jobs.sock');
    const seen = [];
    const handler = handle(jobs, (n) => seen.push(n));
    const starts = await Promise.allSettled(upTo(2).map(() => end(zmqQueue, { bind: `ipc://${path}` }).work(handler)));
    expect(starts.map(({ status }) => status).sort()).toEqual(['fulfilled', 'rejected']);
    rmSync(path);
    await end(zmqQueue, { connect: `ipc://${path}`, sendTimeout: '20s' }).producer.enqueue(jobs, 1);
    await expect.poll(() => seen).toEqual([1]);
  });

  test('CURVE admits the listed clients only', async () => {
    const [server, friend, stranger] = upTo(3).map(() => curveKeyPair());
    const seen = [];
    const curve = { secretKey: server.secretKey, clients: [friend.publicKey] };
    const keysOf = (own) => ({ curve: { serverKey: server.publicKey, ...own } });
    const { client, backend } = await pair(
      zmqQueue,
      handle(jobs, (who) => seen.push(who)),
      { curve },
      keysOf(friend),
    );
    for (const options of [keysOf(stranger), {}]) {
      const { producer } = end(zmqQueue, { connect: backend.address, sendTimeout: 400, ...options });
      await expect(producer.enqueue(jobs, 'stranger')).rejects.toThrow('No peer');
    }
    await client.producer.enqueue(jobs, 'friend');
    await expect.poll(() => seen).toEqual(['friend']);
  });
});

describe('requests', () => {
  const double = defineMessage('double', { schema: z.number(), reply: z.number(), concurrency: 500 });
  const answers = { '-1': () => Promise.reject(new Error('no\nluck')), '-2': () => 'text', '-3': () => sleep(500, 0) };
  const handler = handle(double, (n) => answers[n]?.() ?? sleep(n % 7, n * 2));

  test('thousands in flight each get their own reply', async () => {
    const { client } = await pair(zmqRpc, handler);
    expect(await Promise.all(upTo(5000).map((n) => client.producer.request(double, n)))).toEqual(
      upTo(5000).map((n) => n * 2),
    );
  });

  test('a failure, a bad reply, a bad request and a timeout are errors', async () => {
    const { producer } = (await pair(zmqRpc, handler)).client;
    await expect(producer.request(double, -1)).rejects.toMatchObject({
      code: 'request-failed',
      message: 'The handler of double failed: no\\nluck',
    });
    await expect(producer.request(double, -2)).rejects.toThrow('its reply is not valid');
    await expect(producer.request(defineMessage('double', { reply: z.number() }), 'one')).rejects.toThrow(
      'expected number',
    );
    await expect(producer.request(defineMessage('double', { reply: z.string() }), 1)).rejects.toThrow(
      'The reply to double is not valid',
    );
    await expect(producer.request(double, -3, { timeout: 50 })).rejects.toMatchObject({ code: 'timeout' });
    await expect(end(zmqQueue, { bind: ANY_PORT }).producer.request(double, 1)).rejects.toThrow('need zmqRpc');
  });

  test("another program's request is answered in its frames, and never with an error", async () => {
    const dealer = bare(Dealer, (await pair(zmqRpc, handler)).backend.address);
    await dealer.send(['double', 'correlation-id: a', '-1']);
    await dealer.send(['double', 'correlation-id: b', '20']);
    expect((await dealer.receive()).map(String)).toEqual(['reply', 'correlation-id: b', '40']);
  });
});
