import { join } from 'node:path';
import Database from 'better-sqlite3';
import { better, defineQueue, defineWorker, type Worker } from 'plainjob';
import type { Open } from '../system.ts';

const logger = { error: console.error, warn() {}, info() {}, debug() {} };

export const open: Open = async ({ slots = 16 }, { dir }) => {
  const queue = defineQueue({ connection: better(new Database(join(dir, 'plainjob.db'))), logger });
  let workers: Worker[] = [];
  return {
    enqueue: async (payload) => queue.add('job', payload),
    enqueueMany: async (payloads) => queue.addMany('job', payloads),
    async work(run) {
      // A plainjob worker runs one job at a time.
      workers = Array.from({ length: slots }, () =>
        defineWorker('job', (job) => run(JSON.parse(job.data)), { queue, logger }),
      );
      for (const worker of workers) void worker.start();
    },
    async close() {
      await Promise.all(workers.map((worker) => worker.stop()));
      queue.close();
    },
  };
};
