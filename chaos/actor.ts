// A producer or a worker. It writes what it sees straight to its own ledger file, so a SIGKILL loses none of that.
import { openSync, writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { createProducer, createWorker, defineJob, defineQueues, handle } from 'holdfast';
import { openBackend, sabotage } from './backend.ts';
import {
  behaviourOf,
  HOLD_MS,
  MAX_ATTEMPTS,
  POLLS,
  type ProcessConfig,
  priorityOf,
  QUEUE,
  TIMEOUT_MS,
} from './plan.ts';

const config: ProcessConfig = JSON.parse(process.argv[2] as string);
const ledger = openSync(config.ledger, 'a');
const write = (...fields: (string | number)[]): number => writeSync(ledger, `${fields.join(' ')}\n`);
process.on('disconnect', () => process.exit()).channel?.unref();

const { queue } = defineQueues({
  queue: { name: QUEUE, concurrency: 64, timeout: TIMEOUT_MS, retry: { maxAttempts: MAX_ATTEMPTS, backoff: HOLD_MS } },
});
const job = defineJob<number>('job', { queue });
const backend = openBackend(config);

async function produce(): Promise<void> {
  const CHUNK = 50;
  const producer = createProducer({ backend });
  let stopping = false;
  process.once('SIGTERM', () => {
    stopping = true;
  });
  for (let first = config.first; !stopping; first += CHUNK) {
    const sentAt = Date.now();
    const send = async (n: number): Promise<void> => {
      await producer.enqueue(job, n, { delay: behaviourOf(n) === 'delayed' ? HOLD_MS : 0, priority: priorityOf(n) });
      write('accepted', n, sentAt);
    };
    const results = await Promise.allSettled(Array.from({ length: CHUNK }, (_, index) => send(first + index)));
    process.send?.(results.filter(({ status }) => status === 'fulfilled').length);
    await sleep(Math.max(0, sentAt + (CHUNK * 1000) / config.rate - Date.now()));
  }
}

async function work(): Promise<void> {
  const run = handle(job, async (n, ctx) => {
    write('start', n, Date.now(), ctx.attempt, ctx.deferrals);
    const behaviour = behaviourOf(n);
    if (n % 10 === 0) await sleep(5);
    if (behaviour === 'fail') return ctx.fail('as planned');
    if (behaviour === 'exhaust' || (behaviour === 'retry' && ctx.attempt < 3)) throw new Error('as planned');
    if (behaviour === 'defer' && ctx.deferrals === 0) return ctx.defer(HOLD_MS);
    if (behaviour === 'poll' && ctx.deferrals < POLLS) return ctx.defer(HOLD_MS);
    if (behaviour === 'time out' && ctx.attempt === 1) return new Promise(() => {});
    write('done', n);
  });
  if (config.sabotage) sabotage(backend);
  const worker = createWorker({ backend, handlers: [run], logger: false, shutdownTimeout: '500ms' });
  for (const event of ['retried', 'deferred'] as const)
    worker.on(event, ({ payload }) => write('stored', payload as number));
  await worker.run();
}

try {
  await (config.role === 'producer' ? produce() : work());
} catch (error) {
  // Starting in the middle of a fault may fail. The campaign starts the process again.
  if (!['unavailable', 'storage'].includes((error as { code: string }).code)) throw error;
}
await backend.close();
process.exit();
