// node --import tsx examples/zeromq-retries/worker.ts [ENDPOINT] [DELAY_MS]
// Send it a job with peer.py. Kill it between two deliveries and start it again: the count goes on.
import { createWorker, defineMessage, handle, RETRY_COUNT_HEADER } from 'holdfast';
import { zmqQueue } from 'holdfast/zeromq';
import { z } from 'zod';

const [bind = 'tcp://127.0.0.1:5555', delay = '30000'] = process.argv.slice(2);

const jobs = defineMessage('jobs', { schema: z.object({ id: z.int() }) });

const keepFailing = handle(
  jobs,
  ({ id }, ctx) => {
    console.log(`job ${id}, retry count ${ctx.headers[RETRY_COUNT_HEADER] ?? 'absent'}`);
    return ctx.retryAfter(Number(delay), 'the service is down');
  },
  { retry: { maxAttempts: 5 } },
);

const backend = zmqQueue({ bind });
const worker = createWorker({ backend, handlers: [keepFailing], logger: false });
worker.on('retried', ({ delay }) => console.log(`  its copy is stored, and returns in ${delay} ms`));
worker.on('dead', ({ cause, body }) => console.log(`  dead letter (${cause}): ${Buffer.from(body)}`));
await worker.run();
await backend.close();
