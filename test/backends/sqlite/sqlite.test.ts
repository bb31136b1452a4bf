import { spawnSync } from 'node:child_process';
import {
  existsSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import Database from 'better-sqlite3';
import { defineJob, handle } from 'holdfast';
import { sqlite } from 'holdfast/sqlite';
import { describe, expect, onTestFinished, test } from 'vitest';
import { z } from 'zod';
import { survivesCrashes } from '../../support/crashes.ts';
import { fixture, jobOn, upTo } from '../../support/fixture.ts';
import { needing } from '../../support/needs.ts';
import { start, workerProcess } from '../../support/process.ts';
import { scratchDir, scratchFile } from '../../support/scratch.ts';

function setUp(url = scratchFile()) {
  return { url, ...fixture(sqlite(url)) };
}

function connect(path) {
  const db = new Database(path);
  onTestFinished(() => void db.close());
  return db;
}

describe('processes that share a file', () => {
  survivesCrashes(setUp);

  test('a handler that blocks its event loop is not run twice, even by a worker that came through a link', async () => {
    const { url, producer } = setUp();
    const job = jobOn();
    const blocked = workerProcess({ url, name: job.queue.name });
    await producer.enqueue(job, { n: 1, block: 4000 });
    await blocked.saw('start 1');
    symlinkSync(url, `${url}.link`);
    const other = workerProcess({ url: `${url}.link`, name: job.queue.name });
    await other.saw('ready');
    await blocked.saw('end 1');
    expect(other.lines('start')).toEqual([]);
  });

  test('four processes open a new file at once, and each job runs once', async () => {
    const url = scratchFile();
    const workers = upTo(4).map((index) => workerProcess({ url, name: 'q', enqueue: 250, first: index * 250 }));
    const ended = () => workers.flatMap((worker) => worker.lines('end'));
    await expect.poll(() => new Set(ended()).size).toBe(1000);
    for (const worker of workers) expect(await worker.kill('SIGTERM')).toMatchObject({ code: 0, stderr: '' });
    expect(ended()).toHaveLength(1000);
    expect(readdirSync(dirname(url)).filter((name) => name.includes('worker'))).toEqual([]);
  });

  test('a unique key is stored once when four processes race for it', async () => {
    const { url, admin } = setUp();
    const workers = upTo(4).map(() => workerProcess({ url, name: 'q', enqueue: 200, unique: true }));
    for (const worker of workers) await worker.saw('enqueued');
    expect(await admin.counts('q')).toMatchObject({ held: 200 });
  });

  test('a short delay from another process does not wait behind a long one', async () => {
    const { url, producer } = setUp();
    const job = jobOn();
    await producer.enqueue(job, { n: 1 }, { delay: '6h' });
    const worker = workerProcess({ url, name: job.queue.name });
    await worker.saw('ready');
    await producer.enqueue(job, { n: 2 }, { delay: 200 });
    await worker.saw('end 2');
    expect(worker.lines('start')).toHaveLength(1);
  });

  test('a worker that was taken for dead goes on, and its stale result changes nothing', async () => {
    const { url, producer, admin, work } = setUp();
    const job = jobOn();
    const runs = [];
    const worker = await work(handle(job, (_, ctx) => new Promise((resolve) => runs.push({ ctx, resolve }))));
    const problems = [];
    worker.on('problem', ({ message }) => problems.push(message));
    await producer.enqueue(job, 1);
    await expect.poll(() => runs.length).toBe(1);
    rmSync(
      join(
        dirname(url),
        readdirSync(dirname(url)).find((name) => name.includes('worker')),
      ),
    );
    await expect.poll(() => runs.length).toBe(2);
    runs[0].resolve(runs[0].ctx.fail('stale'));
    await expect.poll(() => worker.load.busy).toBe(1);
    expect(await admin.counts(job)).toEqual({ ready: 0, running: 1, held: 0, dead: 0 });
    runs[1].resolve();
    await expect.poll(() => admin.counts(job)).toEqual({ ready: 0, running: 0, held: 0, dead: 0 });
    expect(problems).toEqual([expect.stringContaining('taken for dead')]);
  });

  test("an enqueue waits for another connection's write lock without blocking the event loop", async () => {
    const { url, producer, admin } = setUp();
    const job = jobOn();
    await producer.enqueue(job, 1);
    const other = connect(url).exec('BEGIN IMMEDIATE');
    const controller = new AbortController();
    const [waiting, aborted] = [producer.enqueue(job, 2), producer.enqueue(job, 3, { signal: controller.signal })];
    expect(await Promise.race([waiting, sleep(100, 'still waiting')])).toBe('still waiting');
    controller.abort(new Error('gave up'));
    await expect(aborted).rejects.toThrow('gave up');
    other.exec('COMMIT');
    await waiting;
    expect(await admin.counts(job)).toMatchObject({ ready: 2 });
  });
});

test('a deferral in the same tick as a close leaves one job', async () => {
  const { url, producer, work, backend } = setUp();
  const job = jobOn();
  await producer.enqueue(job, 1);
  await new Promise((resolve) =>
    work(
      handle(job, (_, ctx) => {
        queueMicrotask(() => resolve(backend.close()));
        return ctx.defer('1h');
      }),
    ),
  );
  const { ready, held, ...others } = await setUp(url).admin.counts(job);
  expect([ready + held, others]).toEqual([1, { running: 0, dead: 0 }]);
});

describe('jobs that a dead worker left', () => {
  async function withSuspects(job, crashes) {
    const fixture = setUp();
    await fixture.producer.enqueueMany(job, upTo(6));
    const db = connect(fixture.url);
    db.exec(`UPDATE holdfast_jobs SET details = '{"crashes":${crashes}}' WHERE seq <= 4`);
    return { ...fixture, db };
  }

  test('keep their order in a key, on a shared queue and across a pause', async () => {
    const job = jobOn({ exclusive: false });
    const { work } = await withSuspects(job, 1);
    const ran = [];
    let keys = 0;
    const key = () => {
      if (++keys === 5)
        setImmediate(() => {
          worker.pause();
          worker.resume();
        });
      return 'one';
    };
    const worker = await work(handle(job, (n) => sleep(20, ran.push(n)), { key }));
    await expect.poll(() => ran).toEqual(upTo(6));
  });

  test('do not hold up the rest when a schema never answers', async () => {
    const job = jobOn({ timeout: 100 }, { schema: z.number().refine(async (n) => n > 0 || new Promise(() => {})) });
    const { work, admin } = await withSuspects(defineJob('work', { queue: job.queue }), 2);
    const ran = [];
    await work(handle(job, (n) => ran.push(n)));
    await expect.poll(() => ran.toSorted()).toEqual([1, 2, 3, 4, 5]);
    expect(await admin.dead(job)).toMatchObject([
      { cause: 'decode', reason: expect.stringContaining('did not answer') },
    ]);
  });

  test('gain no crashes from stops while they wait for their turn', async () => {
    const job = jobOn();
    const { work, db } = await withSuspects(job, 4);
    const worker = await work(
      handle(job, () => new Promise(() => {})),
      { shutdownTimeout: 20 },
    );
    await expect.poll(() => worker.load.busy).toBeGreaterThan(0);
    await worker.stop();
    expect(db.prepare("SELECT count(*) FROM holdfast_states WHERE details ->> 'crashes' > 4").pluck().get()).toBe(0);
  });
});

describe("in the application's own transaction", () => {
  function shared() {
    const db = connect(scratchFile('app.db'));
    db.exec('CREATE TABLE orders (id INTEGER); PRAGMA user_version = 42');
    return { db, ...fixture(sqlite(db)) };
  }

  test('a job exists only if the transaction commits', async () => {
    const { db, producer, work } = shared();
    const job = jobOn();
    const order = db.transaction((id) => {
      db.prepare('INSERT INTO orders VALUES (?)').run(id);
      producer.enqueueInTransaction(job, id);
      if (id % 2 === 1) throw new Error('rolled back');
    });
    const ran = [];
    expect(() => order(1)).toThrow('rolled back');
    order(2);
    await work(handle(job, (id) => ran.push(id)));
    expect(() => order(3)).toThrow('rolled back');
    order(4);
    await expect.poll(() => ran).toEqual([2, 4]);
    expect(db.prepare('SELECT id FROM orders').pluck().all()).toEqual([2, 4]);
    const pragma = (name) => db.pragma(name, { simple: true });
    expect(['user_version', 'synchronous', 'journal_mode'].map(pragma)).toEqual([42, 2, 'wal']);
    expect(await setUp(db.name).admin.queues()).toEqual([job.queue.name]);
  });

  test('what could not be atomic is refused', async () => {
    const { db, producer } = shared();
    const slow = jobOn({}, { schema: z.number().refine(async () => true) });
    expect(() => producer.enqueueInTransaction(slow, 1)).toThrow('schema is asynchronous');
    expect(() => setUp().producer.enqueueInTransaction(jobOn(), 1)).toThrow('needs sqlite(db)');
    db.exec('BEGIN');
    await expect(producer.enqueue(jobOn(), 1)).rejects.toThrow('Use enqueueInTransaction');
    db.exec('ROLLBACK');
  });
});

describe('the file', () => {
  async function filled(path) {
    const { producer, backend } = setUp(path);
    await producer.enqueueMany(jobOn(), upTo(2000));
    await backend.close();
  }

  const spoilers = {
    'of another application': (path) => new Database(path).exec('CREATE TABLE theirs (a)').close(),
    'damaged or not a SQLite file': (path) => writeFileSync(path, 'these are my notes\n'.repeat(100)),
    'format version 99': (path) =>
      filled(path).then(() => new Database(path).exec('UPDATE holdfast_format SET version = 99').close()),
    'is damaged': (path) =>
      filled(path).then(() => writeFileSync(path, readFileSync(path).fill(0xee, 200_000, 220_000))),
    'damaged or': (path) => filled(path).then(() => truncateSync(path, 100_000)),
  };

  test.each(Object.keys(spoilers))('is refused and left untouched: %s', async (reason) => {
    const path = scratchFile();
    await spoilers[reason](path);
    const before = readFileSync(path);
    const { producer, work, backend } = setUp(path);
    await expect(producer.enqueue(jobOn(), 1)).rejects.toThrow(reason);
    await expect(work(handle(jobOn(), () => {}))).rejects.toThrow(path);
    await backend.close();
    expect(readFileSync(path).equals(before)).toBe(true);
    expect(readdirSync(dirname(path))).toEqual(['jobs.db']);
  });

  test('is not created by a constructor or by looking', async () => {
    const { url, admin } = setUp();
    expect([await admin.counts('q'), await admin.dead('q'), await admin.queues()]).toEqual([
      { ready: 0, running: 0, held: 0, dead: 0 },
      [],
      [],
    ]);
    expect(existsSync(url)).toBe(false);
  });

  test('keeps nothing of finished jobs with keep: 0, and shrinks again', async () => {
    const { url, producer, work, backend } = setUp();
    const job = jobOn({ keep: 0, retry: { backoff: 0 } });
    await producer.enqueueMany(
      job,
      upTo(4000).map((n) => 'x'.repeat(n % 2 ? 5000 : 50)),
    );
    let done = 0;
    const worker = await work(handle(job, (_, ctx) => (ctx.attempt === 1 ? ctx.retry() : done++)));
    await expect.poll(() => done).toBe(4000);
    await worker.stop();
    await backend.close();
    expect(statSync(url).size).toBeLessThan(300_000);
    const db = connect(url);
    for (const table of ['jobs', 'states', 'index', 'claims', 'workers'])
      expect(db.prepare(`SELECT * FROM holdfast_${table}`).all()).toEqual([]);
  });

  test('must be a file', () => {
    expect(() => sqlite(':memory:')).toThrow('holdfast/memory');
    expect(() => sqlite('amqp://user:secret@localhost')).toThrow(/^sqlite needs the path of a file, but got a URL$/);
    expect(() => sqlite()).toThrow('must be a path');
  });
});

const PRIVATE = ['--map-root-user', '--mount'];
const withoutMounts =
  spawnSync('unshare', [...PRIVATE, 'true']).status !== 0 && 'no mount namespace to put a small disk in';

needing(withoutMounts, 'a disk that fills up', () => {
  test('makes enqueue reject clearly, loses nothing, and the worker goes on when there is room', async () => {
    const script = 'mount -t tmpfs -o size=2m tmpfs "$1" && exec "$2" test/fixtures/full-disk.mjs "$1"';
    const { stdout, stderr } = await start('unshare', [
      ...PRIVATE,
      'sh',
      '-c',
      script,
      'sh',
      scratchDir(),
      process.execPath,
    ]).ended;
    expect(stderr).toBe('');
    expect(JSON.parse(stdout)).toEqual({
      refusal: expect.stringContaining('because its disk is full'),
      payload: 'accepted',
      attempt: 2,
      counts: { ready: 0, running: 0, held: 0, dead: 0 },
    });
  });
});
