import { copyFileSync, existsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import { defineJob, defineMessage, defineQueues, handle, raw } from 'holdfast';
import { sqlite } from 'holdfast/sqlite';
import { expect, onTestFinished, test } from 'vitest';
import { fixture, jobOn } from '../../support/fixture.ts';
import { node } from '../../support/process.ts';
import { scratchFile } from '../../support/scratch.ts';

function copyOf(name) {
  const path = scratchFile();
  copyFileSync(join(import.meta.dirname, '../../fixtures', name), path);
  return path;
}

function connect(path) {
  const db = new Database(path);
  onTestFinished(() => void db.close());
  return db;
}

/** Adds a ready job as version 0.1.0 did. */
function oldEnqueue(db) {
  const insert = db.prepare(`INSERT INTO holdfast_jobs (queue, due_at, priority, enqueued_at, id, name, headers, body)
    SELECT id, 1, 0, 1, :id, :name, :headers, :body FROM holdfast_queues WHERE name = 'jobs'`);
  const index = db.prepare(
    'INSERT INTO holdfast_line SELECT queue, 0, 0, due_at, seq, 0 FROM holdfast_jobs WHERE seq = ?',
  );
  return (row) => index.run(insert.run({ name: 'work', headers: null, ...row }).lastInsertRowid);
}

const envelope = (id, fields) =>
  JSON.stringify({ job_id: id, job_type: 'work', attempt: 1, enqueued_at_ms: 1, payload: id, ...fields });
const versionOf = (db) => db.prepare('SELECT version FROM holdfast_format').pluck().get();

// The fixture was left by a worker that was killed. It must never be made again: it stands for users' files.
test('a file of format version 1 opens whole, with jobs in every state', async () => {
  const { admin, producer, work } = fixture(sqlite(copyOf('format-1.db')));
  const job = defineJob('work', { queue: defineQueues({ jobs: {} }).jobs });
  const { ready, running, held, dead } = await admin.counts(job);
  expect([ready + held, running, dead, await admin.isPaused('paused')]).toEqual([5, 1, 1, true]);
  expect(await admin.dead(job)).toMatchObject([
    { payload: 'dead', cause: 'fatal', reason: 'refused', headers: { tenant: 'acme' } },
  ]);
  expect(await admin.schedules(job)).toMatchObject([{ job: 'work', nextAt: new Date('2200-01-01') }]);

  await producer.enqueue(job, 'a twin of the ready one', { unique: 'key' });
  for (const { id } of await admin.held(job)) await admin.runNow(job, id);
  await admin.redrive(job);
  await admin.resume('paused');
  const ran = [];
  await work([
    handle(job, (name, ctx) =>
      ran.push(`${name.slice(0, 10)} ${name.length}: ${ctx.attempt} ${ctx.deferrals} ${ctx.priority}`),
    ),
    handle(defineMessage('paused', { codec: raw }), (bytes) => ran.push(`bytes ${[...bytes]}`)),
  ]);
  await expect
    .poll(() => ran.toSorted())
    .toEqual([
      'bytes 0,255',
      'dead 4: 1 0 2',
      'deferred 8: 1 1 10',
      'delayed 7: 1 0 0',
      'largelarge 10000: 1 0 0',
      'ready 5: 1 0 0',
      'retried 7: 2 0 2',
      'running 7: 1 0 2',
    ]);
});

test('the counters of jobs and messages are taken from their envelopes and headers, and odd bodies are kept', async () => {
  const path = copyOf('format-1.db');
  const enqueue = oldEnqueue(connect(path));
  const counted = { attempt: 3, deferrals: 2, base_priority: 4, correlation_id: 'order' };
  const headers = {
    'x-ruststream-retry-count': '2',
    'x-holdfast-deferrals': '2',
    'x-holdfast-base-priority': '4',
    'correlation-id': 'order',
  };
  enqueue({ id: 'job', body: envelope('job', counted) });
  enqueue({ id: 'saved from a socket', name: 'jobs', body: Buffer.from(envelope('foreign', counted)) });
  enqueue({ id: 'message', name: 'jobs', headers: JSON.stringify(headers), body: '"text"' });
  enqueue({ id: 'odd count', name: 'jobs', headers: '{"x-ruststream-retry-count":"3x"}', body: '1' });
  enqueue({ id: 'garbage', body: Buffer.of(0x7b, 0xff, 0) });
  const { admin } = fixture(sqlite(path));
  const expected = { attempt: 3, deferrals: 2, correlationId: 'order', state: 'ready' };
  expect(await admin.job('job')).toMatchObject({ ...expected, payload: 'job' });
  expect(await admin.job('foreign')).toMatchObject({ ...expected, name: 'work' });
  expect(await admin.job('message')).toMatchObject({ ...expected, payload: 'text', headers });
  expect(await admin.job('odd count')).toMatchObject({ attempt: 1 });
  expect([...(await admin.job('garbage')).body]).toEqual([0x7b, 0xff, 0]);
});

test('a file is left as it is while an old worker runs, and an old producer can add nothing afterwards', async () => {
  const path = copyOf('format-1.db');
  const old = connect(path);
  const enqueue = oldEnqueue(old);
  const lock = connect(`${path}-worker-${old.prepare('SELECT id FROM holdfast_workers').pluck().get()}`);
  lock.exec('BEGIN EXCLUSIVE');
  const { admin, producer } = fixture(sqlite(path));
  await expect(admin.counts('jobs')).rejects.toThrow('in use by a worker of an older holdfast');
  enqueue({ id: 'before', body: envelope('before') });
  expect(versionOf(old)).toBe(1);
  lock.close();
  expect(await admin.job('before')).toMatchObject({ state: 'ready' });
  expect(() => enqueue({ id: 'after', body: envelope('after') })).toThrow();
  const id = await producer.enqueue(jobOn({ name: 'jobs' }), 1);
  expect(await admin.jobs('jobs', { limit: 2 })).toMatchObject([{ id }, { id: 'before' }]);
});

test('a migration that is killed half-way leaves format 1, and the next one takes every job', async () => {
  const path = copyOf('format-1.db');
  const old = connect(path);
  const enqueue = oldEnqueue(old);
  old.transaction(() => {
    for (let n = 0; n < 60_000; n++) enqueue({ id: `${n}`, body: envelope(`${n}`, { padding: 'x'.repeat(500) }) });
  })();
  old.close();
  const migrating = node(['dist/cli/main.js', 'stats', '--url', path]);
  await expect.poll(() => existsSync(`${path}-wal`) && statSync(`${path}-wal`).size > 0, { interval: 1 }).toBe(true);
  await migrating.kill();
  expect(versionOf(connect(path))).toBe(1);
  const { ready, held } = await fixture(sqlite(path)).admin.counts('jobs');
  expect(ready + held).toBe(60_005);
});
