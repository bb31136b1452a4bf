import { join } from 'node:path';
import {
  type Backend,
  createAdmin,
  createProducer,
  createWorker,
  defineJob,
  defineQueues,
  type EnqueueOptions,
  type Handler,
  handle,
  handleBatch,
  type Job,
  type Worker,
} from 'holdfast';
import { schema } from '../payloads.ts';
import type { Client, JobOptions, Open, Payload, Workload } from '../system.ts';

export function clientOn(backend: Backend, workload: Workload, prefix: string): Client {
  const { slots, failOnce, feature, defaults, queues = 1 } = workload;
  const backoff = failOnce === 'jitter' ? ({ base: '1s' } as const) : ('1s' as const);
  const jobs = Array.from({ length: queues }, (_, index) => {
    const { queue } = defineQueues(
      { queue: { name: `q${index}`, concurrency: slots, retry: { backoff } } },
      { prefix },
    );
    return defineJob<Payload>('job', { queue, schema: defaults ? schema : undefined });
  });
  const jobFor = ({ n }: Payload): Job<Payload, Payload> => jobs[n % queues] as Job<Payload, Payload>;
  const producer = createProducer({ backend });
  let worker: Worker | undefined;

  function optionsFor({ n }: Payload, options: JobOptions | undefined): EnqueueOptions | undefined {
    if (feature === 'unique') return { unique: `key${n}` };
    return feature === 'debounce' ? { debounce: { key: `key${n % 1000}`, wait: '1m' } } : options;
  }

  function handlerFor(job: Job<Payload, Payload>, run: (payload: Payload) => Promise<void>): Handler {
    if (feature === 'batch') return handleBatch(job, (items) => Promise.all(items.map(({ payload }) => run(payload))));
    if (feature === 'defer')
      return handle(job, (payload, ctx) => (ctx.deferrals === 0 ? ctx.defer('1s') : run(payload)));
    if (feature === 'dead') return handle(job, (payload, ctx) => run(payload).then(() => ctx.fail('refused')));
    if (feature === 'key') return handle(job, run, { key: ({ n }) => `key${n}` });
    return handle(job, run, { rateLimit: feature === 'rateLimit' ? { max: 1_000_000, per: '1s' } : undefined });
  }

  return {
    enqueue: (payload, options) => producer.enqueue(jobFor(payload), payload, optionsFor(payload, options)),
    enqueueMany: (payloads) => producer.enqueueMany(jobs[0] as Job<Payload>, payloads),
    async work(run) {
      worker = createWorker({
        backend,
        handlers: jobs.map((job) => handlerFor(job, run)),
        logger: defaults ? undefined : false,
      });
      await worker.start();
    },
    countHeld: async () => (await createAdmin({ backend }).counts(jobs[0] as Job)).held,
    async close() {
      await worker?.stop();
      await backend.close();
    },
  };
}

export const open: Open = async (workload, { dir, name }) => {
  const { sqlite } = await import('holdfast/sqlite');
  return clientOn(sqlite(join(dir, 'jobs.db')), workload, name);
};
