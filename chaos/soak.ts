// npm run soak -- [JOBS]: runs ten million jobs through one SQLite file, and fails if the heap, the handles or the file grow.
import { mkdtempSync, readdirSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { createProducer, createWorker, defineJob, defineQueues, handle } from 'holdfast';
import { sqlite } from 'holdfast/sqlite';

const jobs = Number(process.argv[2] ?? 10_000_000);
const BACKLOG = 10_000;
const dir = mkdtempSync(join(tmpdir(), 'holdfast-soak-'));
const backend = sqlite(join(dir, 'jobs.db'));
const job = defineJob<number>('job', {
  queue: defineQueues({ soak: { concurrency: 100, retry: { backoff: 5 } } }).soak,
});
const producer = createProducer({ backend });

let done = 0;
const run = handle(
  job,
  async (n, ctx) => {
    if (n % 20 === 0 && ctx.attempt === 1 && !ctx.signal.aborted) return ctx.retry();
    if (n % 50 === 1 && ctx.deferrals === 0) return ctx.defer(5);
    done++;
  },
  // Every job has a key and a limit of its own, which must be forgotten again.
  { key: String, rateLimit: { max: 10, per: 10, key: String } },
);
const worker = createWorker({ backend, handlers: [run], logger: false });
await worker.start();

const samples: { jobs: number; heapMB: number; handles: number; filesMB: number }[] = [];
for (let sent = 0; sent < jobs; ) {
  while (sent - done > BACKLOG) await sleep(1);
  sent += (
    await producer.enqueueMany(
      job,
      Array.from({ length: 1000 }, (_, index) => sent + index),
    )
  ).length;
  if (sent % (jobs / 10) !== 0) continue;
  const filesMB = Math.round(readdirSync(dir).reduce((sum, file) => sum + statSync(join(dir, file)).size, 0) / 1e6);
  while (done < sent) await sleep(10);
  await sleep(1500);
  globalThis.gc?.();
  samples.push({
    jobs: done,
    heapMB: Math.round(process.memoryUsage().heapUsed / 1e6),
    handles: process.getActiveResourcesInfo().length,
    filesMB,
  });
}
await worker.stop();
await backend.close();
rmSync(dir, { recursive: true });

console.table(samples);
const [first, last] = [samples[0], samples.at(-1)];
if (!first || !last || (['heapMB', 'handles', 'filesMB'] as const).some((key) => last[key] > first[key] * 1.25 + 3)) {
  console.error('Something grew');
  process.exitCode = 1;
}
