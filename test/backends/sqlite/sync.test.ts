// The disk here is real, but its syncs are watched: a power cut is taken to keep only what a finished sync covered.

import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import { handle } from 'holdfast';
import { sqlite } from 'holdfast/sqlite';
import { expect, onTestFinished, test } from 'vitest';
import { fixture, jobOn, upTo } from '../../support/fixture.ts';
import { scratchFile } from '../../support/scratch.ts';

function watchedDisk({ millis = 0 } = {}) {
  const path = scratchFile();
  const { fdatasync, fdatasyncSync } = fs;
  const disk = { path, blocked: 0, syncs: 0, failure: undefined, kept: undefined };
  const begin = (fd) => {
    if (disk.failure) throw disk.failure;
    expect(fs.fstatSync(fd).ino).toBe(fs.statSync(`${path}-wal`).ino);
    // By another process, because reading the database in this one would drop SQLite's locks.
    const covered = ['', '-wal'].map((suffix) => [
      suffix,
      execFileSync('cat', [path + suffix], { maxBuffer: Infinity }),
    ]);
    disk.syncs++;
    return () => {
      disk.kept = covered;
    };
  };
  fs.fdatasyncSync = (fd) => {
    const end = begin(fd);
    disk.blocked++;
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, millis);
    fdatasyncSync(fd);
    end();
  };
  fs.fdatasync = async (fd, done) => {
    try {
      const end = begin(fd);
      await sleep(millis);
      fdatasync(fd, (error) => done(end() ?? error));
    } catch (error) {
      setImmediate(done, error);
    }
  };
  syncBuiltinESMExports();
  onTestFinished(() => {
    Object.assign(fs, { fdatasync, fdatasyncSync });
    syncBuiltinESMExports();
  });
  disk.afterPowerCut = () => {
    const copy = scratchFile();
    for (const [suffix, bytes] of disk.kept) fs.writeFileSync(copy + suffix, bytes);
    return fixture(sqlite(copy)).admin;
  };
  return disk;
}

test.each([0, 20])('an enqueue that has resolved survives a power cut, with syncs of %i ms', async (millis) => {
  const disk = watchedDisk({ millis });
  const { producer } = fixture(sqlite(disk.path));
  const job = jobOn();
  // They start at different times, so most are committed while an earlier sync is under way.
  const survived = upTo(20).map(async (n) => {
    await sleep(n * 3);
    const id = await producer.enqueue(job, n, { delay: '1h' });
    return (await disk.afterPowerCut().held(job)).some((held) => held.id === id);
  });
  expect(await Promise.all(survived)).toEqual(upTo(20).map(() => true));
});

test('a retry is reported only when its copy would survive a power cut', async () => {
  const disk = watchedDisk({ millis: 20 });
  const { producer, work } = fixture(sqlite(disk.path));
  const job = jobOn();
  const worker = await work(handle(job, (_, ctx) => ctx.retryAfter('1h')));
  const kept = new Promise((resolve) => worker.on('retried', () => resolve(disk.afterPowerCut().held(job))));
  await producer.enqueue(job, 'work');
  expect(await kept).toMatchObject([{ payload: 'work', attempt: 2 }]);
});

test('a slow disk stops the event loop once, and callers then share its syncs', async () => {
  const disk = watchedDisk({ millis: 50 });
  const { producer } = fixture(sqlite(disk.path));
  const job = jobOn();
  await producer.enqueue(job, 'first');
  const calls = [];
  for (const n of upTo(30)) await sleep(1, calls.push(producer.enqueue(job, n)));
  await Promise.all(calls);
  expect(disk.blocked).toBe(1);
  expect(disk.syncs).toBeLessThan(20);
});

test.each([0, 20])(
  'after a failed sync of %i ms, nothing more is accepted until the file is opened again',
  async (millis) => {
    const disk = watchedDisk({ millis });
    const { producer, backend } = fixture(sqlite(disk.path));
    const job = jobOn();
    await producer.enqueue(job, 1);
    disk.failure = new Error('EIO: i/o error, fdatasync');
    await expect(producer.enqueue(job, 2)).rejects.toMatchObject({
      code: 'storage',
      message: expect.stringContaining('EIO'),
    });
    disk.failure = undefined;
    await expect(producer.enqueue(job, 3)).rejects.toThrow('EIO');
    await backend.close();
    await expect(fixture(sqlite(disk.path)).producer.enqueue(job, 4)).resolves.toBeTypeOf('string');
  },
);

test('a stop beside a busy producer on a slow disk reports nothing', async () => {
  const { producer, work } = fixture(sqlite(watchedDisk({ millis: 10 }).path));
  const job = jobOn();
  const problems = [];
  const worker = await work(handle(job, () => {}));
  worker.on('problem', ({ message }) => problems.push(message));
  await Promise.all([worker.stop(), ...upTo(20).map((n) => sleep(n).then(() => producer.enqueue(job, n)))]);
  expect(problems).toEqual([]);
});

test('a close while a worker waits for its first sync makes the start reject', async () => {
  const { producer, work, backend } = fixture(sqlite(watchedDisk({ millis: 50 }).path));
  const job = jobOn();
  await producer.enqueue(job, 1);
  const refused = expect(work(handle(job, () => {}))).rejects.toMatchObject({ code: 'closed' });
  await sleep(10);
  await backend.close();
  await refused;
});
