// node --import tsx examples/import/main.ts [PATH_OR_AMQP_URL]
// A schedule starts an import from a rate-limited API. Each customer's pages are fetched in order, different
// customers side by side, and the orders are written in batches.
import Database from 'better-sqlite3';
import { createProducer, createWorker, defineJob, defineQueues, handle, handleBatch, schedule } from 'holdfast';
import { z } from 'zod';
import { backendFor } from '../backend.ts';
import { startApi } from './api.ts';

const CUSTOMERS = ['acme', 'globex', 'initech'];
const PAGES = [1, 2, 3, 4, 5, 6, 7, 8];

const queues = defineQueues({ plans: {}, pages: {}, orders: {} }, { prefix: 'import' });
const Order = z.object({ id: z.string(), cents: z.int() });
const plan = defineJob('plan', { queue: queues.plans, schema: z.null() });
const fetchPage = defineJob('fetch-page', {
  queue: queues.pages,
  schema: z.object({ customer: z.string(), page: z.int() }),
});
const saveOrder = defineJob('save-order', { queue: queues.orders, schema: Order });

const api = await startApi(12);
const db = new Database(':memory:').exec('CREATE TABLE orders (id TEXT PRIMARY KEY, cents INTEGER)');
const insert = db.prepare('INSERT OR REPLACE INTO orders VALUES (:id, :cents)');
const backend = await backendFor(process.argv[2] ?? '.holdfast/import.db');
const producer = createProducer({ backend, queues });

const worker = createWorker({
  backend,
  schedules: [schedule(plan, '*/4 * * * * *', null)],
  handlers: [
    handle(plan, () =>
      producer.enqueueMany(
        fetchPage,
        CUSTOMERS.flatMap((customer) => PAGES.map((page) => ({ customer, page }))),
      ),
    ),

    handle(
      fetchPage,
      async ({ customer, page }, ctx) => {
        const reply = await fetch(`${api.url}/customers/${customer}/pages/${page}`, { signal: ctx.signal });
        // The limit below should prevent this, but others may use the same API.
        if (reply.status === 429)
          return ctx.defer(Number(reply.headers.get('retry-after')) * 1000, '429', { pause: true });
        await producer.enqueueMany(saveOrder, z.array(Order).parse(await reply.json()));
        console.log(`fetched page ${page} of ${customer}`);
      },
      { key: ({ customer }) => customer, rateLimit: { max: 10, per: '1s' } },
    ),

    handleBatch(
      saveOrder,
      (items) => {
        db.transaction(() => items.map(({ payload }) => insert.run(payload)))();
        const total = db.prepare('SELECT count(*) FROM orders').pluck().get();
        console.log(`wrote ${items.length} orders in one transaction, ${total} in all`);
        if (total === CUSTOMERS.length * PAGES.length * 10) void worker.stop();
      },
      { size: 50, wait: '200ms' },
    ),
  ],
});

await worker.run();
await backend.close();
api.close();
