import { join } from 'node:path';
import { createProducer, createWorker, defineMessage, handle, type Message, unchecked, type Worker } from 'holdfast';
import { sqlite } from 'holdfast/sqlite';
import { zmqFanout, zmqQueue, zmqRpc } from 'holdfast/zeromq';
import { schema } from '../payloads.ts';
import type { Open, Payload } from '../system.ts';

export const open: Open = async (workload, { dir, zmqPort }) => {
  const { slots, pattern = 'queue', defaults, failOnce, workers, queues = 1 } = workload;
  const endpoint = `tcp://127.0.0.1:${zmqPort}`;
  const create = { queue: zmqQueue, fanout: zmqFanout, rpc: zmqRpc }[pattern];
  const store = sqlite(join(dir, 'store.db'));
  const [connected, bound] = [create({ connect: endpoint, store }), create({ bind: endpoint, store })];
  const [sending, receiving] = workers ? [bound, connected] : [connected, bound];
  const settings = {
    schema: defaults ? schema : unchecked<Payload>(),
    concurrency: slots,
    retry: { backoff: failOnce === 'jitter' ? { base: 1000 } : 1000 },
  };
  const messages = Array.from({ length: queues }, (_, index) => defineMessage(`jobs${index}`, settings));
  const messageFor = (n: number): Message<Payload, Payload> => messages[n % queues] as Message<Payload, Payload>;
  const request = defineMessage('jobs0', { ...settings, reply: unchecked<number>() });
  const producer = createProducer({ backend: sending });
  let worker: Worker | undefined;
  return {
    enqueue: (payload, options) =>
      pattern === 'rpc'
        ? producer.request(request, payload)
        : producer.enqueue(messageFor(payload.n), payload, options),
    enqueueMany: (payloads) => producer.enqueueMany(messageFor(0), payloads),
    async work(run) {
      const handlers =
        pattern === 'rpc'
          ? [handle(request, (payload) => run(payload).then(() => payload.n))]
          : messages.map((message) => handle(message, run));
      worker = createWorker({ backend: receiving, handlers, logger: defaults ? undefined : false });
      await worker.start();
    },
    countHeld: async () => (await store.admin.counts(`outbox ${endpoint}`)).held,
    async close() {
      await worker?.stop();
      for (const backend of [sending, receiving, store]) await backend.close();
    },
  };
};
