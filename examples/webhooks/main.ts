// npm run demo -- [FILE.jsonl] [--url PATH_OR_AMQP_URL] [--workers N] [--state DIR]
import { fork } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { appendFileSync, existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { createAdmin, createProducer } from 'holdfast';
import { backendFor } from '../backend.ts';
import { startEndpoint } from './endpoint.ts';
import { defineDelivery, type Webhook } from './job.ts';

function readWebhooks(file: string): Webhook[] {
  const bytes = readFileSync(file);
  let text: string;
  try {
    text = new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch {
    throw new Error(`${file} is not UTF-8 text. Save it as UTF-8`);
  }
  const bodies = text.split(/\r\n?|\n/).flatMap((body, index) => {
    if (body.trim() === '') return [];
    try {
      JSON.parse(body);
      return body.trim();
    } catch {
      throw new Error(`Line ${index + 1} of ${file} is not JSON. Each line must hold one whole value`);
    }
  });
  return bodies.map((body, index) => ({ line: index + 1, body }));
}

async function main(): Promise<void> {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: { url: { type: 'string' }, workers: { type: 'string' }, state: { type: 'string', default: '.holdfast' } },
  });
  const url = values.url ?? join(values.state, 'demo.db');
  const webhooks = readWebhooks(positionals[0] ?? join(import.meta.dirname, 'webhooks.jsonl'));
  const run = createHash('sha256')
    .update(JSON.stringify([url, webhooks]))
    .digest('hex')
    .slice(0, 8);
  const job = defineDelivery(run);
  const backend = await backendFor(url);
  const admin = createAdmin({ backend });

  // The endpoint's own record of what it accepted. It is there from the enqueue until the run is complete.
  const ledger = join(values.state, `demo-${run}.log`);
  if (existsSync(ledger)) console.log('Going on with a run that was interrupted');
  else {
    await admin.purge(job);
    await createProducer({ backend }).enqueueMany(job, webhooks);
    mkdirSync(values.state, { recursive: true });
    writeFileSync(ledger, '');
    console.log(`Enqueued ${webhooks.length} webhooks on ${backend.name}`);
  }
  const delivered = new Set(readFileSync(ledger, 'utf8').split('\n').filter(Boolean).map(Number));
  const endpoint = await startEndpoint(Math.min(100, 12_000 / webhooks.length), (line) => {
    appendFileSync(ledger, `${line}\n`);
    delivered.add(line);
  });

  const address = `http://127.0.0.1:${(endpoint.address() as AddressInfo).port}`;
  const env = { ...process.env, DEMO_URL: url, DEMO_RUN: run, DEMO_ENDPOINT: address };
  const count = Number(values.workers ?? (backend.name === 'rabbitmq' ? 2 : 1));
  const workers = Array.from({ length: count }, () => fork(join(import.meta.dirname, 'worker.ts'), { env }));
  const exits = workers.map((worker) => once(worker, 'exit'));
  console.log(`Delivering them to ${address} with ${count} worker process(es)`);

  let dead = new Set<number>();
  for (let waiting = 1; waiting > 0 || delivered.size + dead.size < webhooks.length; await sleep(100)) {
    if (workers.some((worker) => worker.exitCode !== null)) throw new Error('A worker has ended early');
    const { ready, running, held } = await admin.counts(job);
    waiting = ready + (running ?? 0) + (held ?? 0);
    if (waiting === 0)
      dead = new Set((await admin.dead(job, { limit: Infinity })).map(({ payload }) => (payload as Webhook).line));
  }
  for (const worker of workers) worker.kill();
  await Promise.all(exits);
  endpoint.close();
  await backend.close();
  rmSync(ledger);
  console.log(
    `${delivered.size} delivered + ${dead.size} dead = ${delivered.size + dead.size} of ${webhooks.length} webhooks`,
  );
}

await main().catch((error: Error) => {
  console.error(error.message);
  process.exit(1);
});
