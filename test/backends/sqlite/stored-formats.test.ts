import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { defineJob, defineMessage, defineQueues, handle, raw } from 'holdfast';
import { sqlite } from 'holdfast/sqlite';
import { expect, test } from 'vitest';
import { fixture } from '../../support/fixture.ts';
import { scratchFile } from '../../support/scratch.ts';

// The fixture was left by a worker that was killed. It must never be made again: it stands for users' files.
test('a file of format version 1 opens whole, with jobs in every state', async () => {
  const path = scratchFile();
  copyFileSync(join(import.meta.dirname, '../../fixtures/format-1.db'), path);
  const { admin, producer, work } = fixture(sqlite(path));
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
