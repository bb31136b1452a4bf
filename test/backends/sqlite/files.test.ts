import fs from 'node:fs';
import { createRequire, syncBuiltinESMExports } from 'node:module';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import Database from 'better-sqlite3';
import { handle } from 'holdfast';
import { sqlite } from 'holdfast/sqlite';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { fixture, jobOn, upTo } from '../../support/fixture.ts';
import { node, root, workerProcess } from '../../support/process.ts';
import { scratchDir, scratchFile } from '../../support/scratch.ts';

const storedIn = async (path) =>
  (await fixture(sqlite(path)).admin.held('q', { limit: 1e6 })).map(({ payload }) => payload).sort((a, b) => a - b);

async function after(change, mode = 'own') {
  const path = scratchFile();
  const { stdout, stderr } = await node(['test/fixtures/files-change.mjs', path, change, mode]).ended;
  expect(stderr).toBe('');
  return { path, ...JSON.parse(stdout) };
}

describe('when the files change under a live process', () => {
  test.each([
    'copied',
    'copied, and opened elsewhere',
    'log removed',
    'index removed',
    'both removed, and opened elsewhere',
  ])('it goes on, and every job survives its kill: %s', async (change) => {
    const { path, accepted, errors } = await after(change);
    expect({ accepted, errors }).toEqual({ accepted: upTo(30), errors: [] });
    expect(await storedIn(path)).toEqual(accepted);
  });

  test.each(['removed', 'moved', 'log emptied', 'overwritten', 'both removed, and written elsewhere'])(
    'it accepts nothing more: %s',
    async (change) => {
      const { accepted, errors } = await after(change);
      expect(accepted).toEqual(upTo(10));
      expect(errors.at(-1)).toContain('was removed, moved or replaced while it was open');
    },
  );

  test('a database that is moved takes the jobs in its log along', async () => {
    expect(await storedIn(`${(await after('moved')).path}.moved`)).toEqual(upTo(10));
  });

  test.each(['copied', 'copied, and opened elsewhere'])(
    "the application's own connection cannot be opened again, so enqueues are refused: %s",
    async (change) => {
      const { path, accepted, errors } = await after(change, 'shared');
      expect({ accepted, errors }).toEqual({ accepted: upTo(10), errors: [expect.stringContaining('lost its locks')] });
      expect(await storedIn(path)).toEqual(accepted);
    },
  );

  test('backups from inside a busy producer lose nothing, while other processes come and go', async () => {
    const path = scratchFile();
    const { producer } = fixture(sqlite(path));
    const job = jobOn({ name: 'q' });
    const accepted = [];
    let sending = true;
    const sent = (async () => {
      for (let n = 0; sending; n++)
        await producer.enqueue(job, n, { delay: '1h' }).then(
          () => accepted.push(n),
          ({ message }) => expect(message).toContain('during a commit'),
        );
    })();
    for (const _ of upTo(4)) {
      await sleep(20);
      await fs.promises.cp(dirname(path), scratchDir(), { recursive: true }).catch(() => {});
      expect(await node([join(root, 'dist/cli/main.js'), 'stats', '--url', path]).ended).toMatchObject({ code: 0 });
    }
    sending = false;
    await sent;
    const stored = new Set(await storedIn(path));
    expect(accepted.length).toBeGreaterThan(100);
    expect(accepted.filter((n) => !stored.has(n))).toEqual([]);
  });

  test('a worker whose folder is copied is not taken for dead by another', async () => {
    const url = scratchFile();
    const { producer, work } = fixture(sqlite(url));
    const job = jobOn();
    const worker = await work(
      handle(job, () => new Promise(() => {})),
      { shutdownTimeout: 0 },
    );
    await producer.enqueue(job, { n: 1 });
    await expect.poll(() => worker.load.busy).toBe(1);
    const other = workerProcess({ url, name: job.queue.name });
    await other.saw('ready');
    fs.cpSync(dirname(url), scratchDir(), { recursive: true });
    // The other worker looks for dead ones every second.
    await producer.enqueue(job, { n: 2 }, { delay: '1h' });
    await sleep(2000);
    expect(other.lines('start')).toEqual([]);
  });
});

test('a worker watches no file that SQLite locks, since on macOS that opens it', async () => {
  const watch = vi.spyOn(fs, 'watch');
  syncBuiltinESMExports();
  onTestFinished(() => syncBuiltinESMExports(watch.mockRestore()));
  await fixture(sqlite(scratchFile())).work(handle(jobOn(), () => {}));
  expect(watch.mock.calls.map(([path]) => fs.statSync(path).isDirectory())).toEqual([true]);
});

describe("the application's connection", () => {
  test('is refused at once if it comes from a second copy of better-sqlite3', () => {
    const folder = scratchDir();
    const original = join(root, 'node_modules/better-sqlite3');
    fs.cpSync(join(original, 'lib'), join(folder, 'lib'), { recursive: true });
    const nativeBinding = join(folder, 'copy.node');
    fs.copyFileSync(join(original, 'build/Release/better_sqlite3.node'), nativeBinding);
    const db = createRequire(import.meta.url)(join(folder, 'lib'))(join(folder, 'app.db'), { nativeBinding });
    onTestFinished(() => void db.close());
    expect(() => sqlite(db)).toThrow('Two copies of SQLite');
  });

  test('may have tables that need functions which only it has', async () => {
    const db = new Database(scratchFile('app.db'));
    onTestFinished(() => void db.close());
    db.function('slug', { deterministic: true }, (text) => text.toLowerCase());
    db.exec("CREATE TABLE posts (title TEXT CHECK (slug(title) <> ''), path AS (slug(title)) NOT NULL)");
    db.exec("INSERT INTO posts VALUES ('Hello')");
    const job = jobOn();
    await fixture(sqlite(db)).producer.enqueue(job, 1);
    const { producer, admin } = fixture(sqlite(db.name));
    await producer.enqueue(job, 2);
    expect(await admin.counts(job)).toMatchObject({ ready: 2 });
  });
});
