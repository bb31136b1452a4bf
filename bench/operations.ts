// npm run bench:operations: what the command, the dashboard and an idle worker cost, on SQLite.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { appendFileSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  createAdmin,
  createProducer,
  createWorker,
  defineJob,
  defineQueues,
  type Handler,
  handle,
  schedule,
} from 'holdfast';
import { sqlite } from 'holdfast/sqlite';
import { payloadMaker } from './payloads.ts';

const MILLION = 1_000_000;
const CLI = 'dist/cli/main.js';
const dir = mkdtempSync(join(tmpdir(), 'holdfast-bench-'));
const file = join(dir, 'jobs.db');
const backend = sqlite(file);
const job = defineJob('job', { queue: defineQueues({ q: { concurrency: 100 } }).q });
const make = payloadMaker({ measure: 'bulk', jobs: MILLION });
const thousand = (from: number): unknown[] => Array.from({ length: 1000 }, (_, index) => make(from + index));
const say = (what: string, figure: string): void => console.log(`| ${what} | ${figure} |`);

async function timed(work: () => unknown): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/** The small heap shows that the command streams. */
function node(...args: string[]): void {
  const { status, stderr } = spawnSync(process.execPath, ['--max-old-space-size=64', ...args]);
  if (status !== 0) throw new Error(String(stderr));
}

async function working(handler: Handler, during: () => Promise<unknown>): Promise<void> {
  const worker = createWorker({ backend, handlers: [handler], logger: false });
  await worker.start();
  await during();
  await worker.stop();
}

await working(
  handle(job, () => {}),
  async () => {
    await sleep(3000);
    const before = process.cpuUsage();
    await sleep(5000);
    const { user, system } = process.cpuUsage(before);
    say('An idle worker', `${((user + system) / 50_000).toFixed(2)}% of a core`);
  },
);

const lateness: number[] = [];
const ticking = createWorker({
  backend,
  handlers: [handle(job, () => lateness.push(Date.now() % 1000))],
  schedules: [schedule(job, '* * * * * *', null)],
});
await ticking.start();
await sleep(5000).then(ticking.stop);
say('From a tick of a schedule to its handler', `${Math.max(...lateness)} ms at most, in ${lateness.length} ticks`);

const waiting = sqlite(join(dir, 'cancel.db'));
const ids = await createProducer({ backend: waiting }).enqueueMany(job, Array(100_000).fill(null));
const admin = createAdmin({ backend: waiting });
const cancelling = await timed(() => Promise.all(ids.slice(-10_000).map((id) => admin.cancel(job, id))));
say('Cancelling 10,000 of 100,000 jobs by id', `${cancelling.toFixed(0)} ms`);
await waiting.close();

const startOf = async (...args: string[]): Promise<number> => {
  const times: number[] = [];
  while (times.length < 11) times.push(await timed(() => node(...args)));
  return times.sort((a, b) => a - b)[5] as number;
};
const [empty, stats] = [await startOf('-e', '0'), await startOf(CLI, 'stats', '--url', file)];
say('`stats`', `${stats.toFixed(0)} ms, ${(stats / empty).toFixed(2)}× an empty script`);

const lines = join(dir, 'jobs.jsonl');
for (let n = 0; n < MILLION; n += 1000)
  appendFileSync(
    lines,
    `${thousand(n)
      .map((one) => JSON.stringify(one))
      .join('\n')}\n`,
  );
const direct = await timed(async () => {
  for (let n = 0; n < MILLION; n += 1000) await createProducer({ backend }).enqueueMany(job, thousand(n));
});
const loading = await timed(() => node(CLI, 'enqueue', 'job', '--queue', 'q', '--url', file, '--file', lines));
say(
  '`enqueue` of a million lines, in a 64 MB heap',
  `${(loading / 1000).toFixed(1)} s, ${((direct / loading) * 100).toFixed(0)}% of \`enqueueMany\``,
);

let done = 0;
await working(
  handle(job, () => Promise.reject(new Error(`order ${++done} failed`)), { retry: { maxAttempts: 1 } }),
  async () => {
    while (done < 100_000) await sleep(1);
  },
);

const dashboard = spawn(process.execPath, [CLI, 'dashboard', '--url', file]);
const [address] = /http\S+/.exec(String(await once(dashboard.stdout, 'data'))) ?? [];
const read = (api: string): Promise<unknown> =>
  fetch(`${address}&api=${api}&queue=0:q`).then((response) => response.json());
const PAGE = ['overview', 'dead', 'upcoming', 'groups'];
const first: string[] = [];
for (const api of PAGE) first.push(`${api} ${(await timed(() => read(api))).toFixed(0)} ms`);
say('Dashboard, first load, with two million jobs and 100,000 dead letters', first.join(', '));

// Seconds with and without a viewer take turns. The viewer asks for everything each second, which a page does not.
const rates = [0, 0];
await working(
  handle(job, async () => done++),
  async () => {
    for (let second = 0; second < 10; second++) {
      const before = done;
      const took = await timed(() => Promise.all([sleep(1000), second % 2 === 1 && Promise.all(PAGE.map(read))]));
      rates[second % 2] = (rates[second % 2] as number) + (done - before) / took;
    }
  },
);
dashboard.kill();
say(
  'A draining worker, while it is open',
  `${(((rates[1] as number) / (rates[0] as number)) * 100).toFixed(0)}% of its rate`,
);

say(
  '`dead redrive` of 100,000, in a 64 MB heap',
  `${((await timed(() => node(CLI, 'dead', 'redrive', '--url', file))) / 1000).toFixed(1)} s`,
);
await backend.close();
rmSync(dir, { recursive: true });
