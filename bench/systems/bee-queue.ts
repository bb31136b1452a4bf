import Queue from 'bee-queue';
import { schema } from '../payloads.ts';
import type { Open, Payload } from '../system.ts';

export const open: Open = async ({ slots = 16, defaults }, { name, redisPort }) => {
  const settings = { getEvents: false, sendEvents: false, storeJobs: false, removeOnSuccess: true };
  const queue = new Queue<Payload>(name, { redis: { host: '127.0.0.1', port: redisPort }, ...settings });
  await queue.ready();
  const check = (payload: Payload): Payload => (defaults ? schema.parse(payload) : payload);
  return {
    enqueue: (payload) => queue.createJob(check(payload)).save(),
    enqueueMany: (payloads) => queue.saveAll(payloads.map((payload) => queue.createJob(check(payload)))),
    work: async (run) => queue.process(slots, async (job) => run(check(job.data))),
    close: () => queue.close(),
  };
};
