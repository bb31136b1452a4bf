import { DelayedError, type Job, type JobsOptions, Queue, UnrecoverableError, Worker } from 'bullmq';
import { checker } from '../payloads.ts';
import type { Open, Payload } from '../system.ts';

export const open: Open = async (workload, { name, redisPort }) => {
  const { slots = 16, failOnce, feature, queues: count = 1 } = workload;
  const connection = { host: '127.0.0.1', port: redisPort };
  const backoff = { type: 'fixed', delay: 1000, jitter: failOnce === 'jitter' ? 1 : 0 };
  const defaultJobOptions = { removeOnComplete: true, ...(failOnce && { attempts: 10, backoff }) };
  const queues = Array.from(
    { length: count },
    (_, index) => new Queue(`${name}-${index}`, { connection, defaultJobOptions }),
  );
  await Promise.all(queues.map((queue) => queue.waitUntilReady()));
  const check = checker(workload);
  let workers: Worker[] = [];

  function optionsFor({ n }: Payload, options: JobsOptions | undefined): JobsOptions | undefined {
    if (feature === 'unique') return { deduplication: { id: `key${n}` } };
    if (feature !== 'debounce') return options;
    return { delay: 60_000, deduplication: { id: `key${n % 1000}`, ttl: 60_000, extend: true, replace: true } };
  }

  return {
    enqueue: (payload, options) =>
      (queues[payload.n % count] as Queue).add('job', check(payload), optionsFor(payload, options)),
    enqueueMany: (payloads) =>
      (queues[0] as Queue).addBulk(payloads.map((payload) => ({ name: 'job', data: check(payload) }))),
    async work(run) {
      const deferred = new Set<number>();
      const processor = async (job: Job<Payload>, token?: string): Promise<void> => {
        if (feature === 'defer' && !deferred.has(job.data.n)) {
          deferred.add(job.data.n);
          await job.moveToDelayed(Date.now() + 1000, token);
          throw new DelayedError();
        }
        await run(check(job.data));
        if (feature === 'dead') throw new UnrecoverableError('refused');
      };
      const limiter = feature === 'rateLimit' ? { max: 1_000_000, duration: 1000 } : undefined;
      workers = queues.map((queue) => new Worker(queue.name, processor, { connection, concurrency: slots, limiter }));
      await Promise.all(workers.map((worker) => worker.waitUntilReady()));
    },
    async close() {
      await Promise.all([...workers, ...queues].map((one) => one.close()));
    },
  };
};
