import { join } from 'node:path';
import { type Backend, createProducer, createWorker, defineMessage, handle, unchecked, type Worker } from 'holdfast';
import { sqlite } from 'holdfast/sqlite';
import { zmqFanout, zmqQueue, zmqRpc } from 'holdfast/zeromq';
import type { Open, Payload } from '../system.ts';

export const open: Open = async ({ slots, pattern = 'queue' }, { dir, zmqPort }) => {
  const endpoint = `tcp://127.0.0.1:${zmqPort}`;
  const create = { queue: zmqQueue, fanout: zmqFanout, rpc: zmqRpc }[pattern];
  const store = sqlite(join(dir, 'store.db'));
  const [sending, receiving]: [Backend, Backend] = [
    create({ connect: endpoint, store }),
    create({ bind: endpoint, store }),
  ];
  const settings = { schema: unchecked<Payload>(), concurrency: slots, retry: { backoff: 1000 } };
  const message = defineMessage('jobs', settings);
  const request = defineMessage('jobs', { ...settings, reply: unchecked<number>() });
  const producer = createProducer({ backend: sending });
  let worker: Worker | undefined;
  return {
    enqueue: (payload) => (pattern === 'rpc' ? producer.request(request, payload) : producer.enqueue(message, payload)),
    enqueueMany: (payloads) => producer.enqueueMany(message, payloads),
    async work(run) {
      const handler =
        pattern === 'rpc' ? handle(request, (payload) => run(payload).then(() => payload.n)) : handle(message, run);
      worker = createWorker({ backend: receiving, handlers: [handler], logger: false });
      await worker.start();
    },
    async close() {
      await worker?.stop();
      for (const backend of [sending, receiving, store]) await backend.close();
    },
  };
};
