import Queue from 'bee-queue';
import { checker } from '../payloads.ts';
import type { Open, Payload } from '../system.ts';

export const open: Open = async (workload, { name, redisPort }) => {
  const { slots = 16 } = workload;
  const settings = { getEvents: false, sendEvents: false, storeJobs: false, removeOnSuccess: true };
  const queue = new Queue<Payload>(name, { redis: { host: '127.0.0.1', port: redisPort }, ...settings });
  await queue.ready();
  const check = checker(workload);
  return {
    enqueue: (payload) => queue.createJob(check(payload)).save(),
    enqueueMany: (payloads) => queue.saveAll(payloads.map((payload) => queue.createJob(check(payload)))),
    work: async (run) => queue.process(slots, async (job) => run(check(job.data))),
    close: () => queue.close(),
  };
};
