// npm run bench -- [pattern] [--runs 3] [--only holdfast] [--chart FILE.svg]
import { fork, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { cpus, tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { parseArgs } from 'node:util';
import { connect } from 'amqplib';
import { Broker, findBroker, NO_BROKER } from '../test/support/broker.ts';
import { freePort, listening } from '../test/support/ports.ts';
import { type Case, cases, isHuge } from './cases.ts';
import { chart } from './chart.ts';
import type { RunConfig } from './child.ts';
import type { Sample } from './measures.ts';
import { type Result, row } from './report.ts';
import type { Workload } from './system.ts';

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: { runs: { type: 'string', default: '3' }, only: { type: 'string' }, chart: { type: 'string' } },
});
const pattern = new RegExp(positionals[0] ?? '');
const chosen = cases.filter(({ group, name }) => pattern.test(`${group}: ${name}`));

const redisPort = await freePort();
const redis = spawn(
  'redis-server',
  ['--port', `${redisPort}`, '--bind', '127.0.0.1', '--save', '', '--dir', tmpdir()],
  { stdio: 'ignore' },
);
process.on('exit', () => redis.kill());
await listening(redisPort);
let broker: Broker | undefined;

async function runOnce(system: string, workload: Workload): Promise<Sample> {
  const dir = mkdtempSync(join(tmpdir(), 'holdfast-bench-'));
  const place = {
    dir,
    name: basename(dir),
    redisPort,
    amqpUrl: broker?.url ?? '',
    zmqPort: await freePort(),
    webPort: await freePort(),
  };
  const config: RunConfig = { system, workload, place };
  const child = fork(join(import.meta.dirname, 'child.js'), [JSON.stringify(config)]);
  let sample: Sample | undefined;
  child.on('message', (message: Sample) => {
    sample = message;
  });
  await once(child, 'close');
  rmSync(dir, { recursive: true });
  spawnSync('redis-cli', ['-p', `${redisPort}`, 'flushall']);
  if (!sample) throw new Error(`${system} failed`);
  return sample;
}

async function withCalibratedRate({ systems, workload }: Case): Promise<Workload> {
  if (!workload.halfLoad) return workload;
  let slowest = Infinity;
  for (const system of systems)
    slowest = Math.min(slowest, (await runOnce(system, { ...workload, measure: 'live' })).value);
  const rate = Math.ceil(slowest / 200) * 100;
  return { ...workload, rate, jobs: 2 * rate };
}

function median(samples: Sample[]): Sample {
  return samples.sort((a, b) => a.value - b.value)[samples.length >> 1] as Sample;
}

console.log(`Node ${process.version}, ${cpus().length} cores of ${cpus()[0]?.model}, median of ${flags.runs} runs\n`);
const results: Result[] = [];
for (const one of chosen) {
  if (one.group.startsWith('rabbitmq') && !broker) {
    if (!findBroker()) throw new Error(NO_BROKER);
    broker = await Broker.start();
    const connection = await connect(broker.url);
    console.log(`\nRabbitMQ ${connection.connection.serverProperties.version}`);
    await connection.close();
  } else if (!one.group.startsWith('rabbitmq')) {
    await broker?.remove();
    broker = undefined;
  }
  if (one.group !== results.at(-1)?.group)
    console.log(`\n| ${one.group} | holdfast | Peers | Ratio (target) |\n|---|---|---|---|`);
  const samples = new Map(
    one.systems.filter((system) => system.startsWith(flags.only ?? '')).map((system) => [system, [] as Sample[]]),
  );
  // Systems take turns, so that a slow minute of the machine falls on all of them.
  const workload = await withCalibratedRate(one);
  const runs = isHuge(one) ? 1 : Number(flags.runs);
  for (let run = 0; run < runs; run++)
    for (const [system, taken] of samples) taken.push(await runOnce(system, workload));
  const result = {
    ...one,
    workload,
    samples: Object.fromEntries([...samples].map(([system, taken]) => [system, median(taken)])),
  };
  results.push(result);
  console.log(row(result, results));
}
if (flags.chart) writeFileSync(flags.chart, chart(results));
await broker?.remove();
redis.kill();
