import { randomUUID } from 'node:crypto';
import { createAdmin, createProducer, createWorker, defineJob, defineQueues } from 'holdfast';
import { onTestFinished } from 'vitest';

export const upTo = (count) => Array.from({ length: count }, (_, index) => index);

export function jobOn(queueOptions = {}, jobOptions = {}) {
  const { queue } = defineQueues({ queue: { name: `test.${randomUUID().slice(0, 8)}`, ...queueOptions } });
  return defineJob('work', { queue, ...jobOptions });
}

/** A producer, an admin and a way to start workers, all of which end with the test. */
export function fixture(backend) {
  const workers = [];
  onTestFinished(async () => {
    await Promise.all(workers.map((worker) => worker.stop()));
    await backend.close();
  });
  return {
    backend,
    producer: createProducer({ backend }),
    admin: createAdmin({ backend }),
    async work(handlers, options) {
      const worker = createWorker({
        backend,
        handlers: [handlers].flat(),
        logger: false,
        shutdownTimeout: 2000,
        rolloutGrace: 0,
        ...options,
      });
      workers.push(worker);
      await worker.start();
      return worker;
    },
  };
}
