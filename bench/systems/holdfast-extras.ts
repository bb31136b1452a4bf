// holdfast on SQLite, through the interfaces that the peers have no match for.
import { join } from 'node:path';
import Database from 'better-sqlite3';
import { createProducer, createWorker, defineMessage, handle, unchecked, type Worker } from 'holdfast';
import { msgpack } from 'holdfast/msgpack';
import { sqlite } from 'holdfast/sqlite';
import { metrics, tracing } from 'holdfast/telemetry';
import type { Open, Payload } from '../system.ts';

export const open: Open = async ({ slots, feature }, { dir }) => {
  const db = new Database(join(dir, 'app.db'));
  const backend = sqlite(db);
  const codec = feature === 'msgpack' ? msgpack : undefined;
  const message = defineMessage('jobs', { schema: unchecked<Payload>(), concurrency: slots, codec });
  const spans = feature === 'telemetry' ? [tracing(backend)] : [];
  const producer = createProducer({ backend, middleware: spans.map((one) => one.producer) });
  const inTransaction = db.transaction((payloads: Payload[]) => {
    for (const payload of payloads) producer.enqueueInTransaction(message, payload);
  });
  let worker: Worker | undefined;
  await backend.declare(message.queue);
  return {
    enqueue: (payload) => producer.enqueue(message, payload),
    enqueueMany: async (payloads) =>
      feature === 'transaction' ? inTransaction(payloads) : producer.enqueueMany(message, payloads),
    async work(run) {
      worker = createWorker({
        backend,
        handlers: [handle(message, run)],
        middleware: spans.map((one) => one.worker),
      });
      if (feature === 'telemetry') metrics(worker);
      await worker.start();
    },
    async close() {
      await worker?.stop();
      await backend.close();
    },
  };
};
