import { createWorker, handle } from 'holdfast';
import { backendFor } from '../backend.ts';
import { defineDelivery, type Webhook } from './job.ts';

const { DEMO_URL = '', DEMO_RUN = '', DEMO_ENDPOINT = '' } = process.env;

const deliver = handle(defineDelivery(DEMO_RUN), async ({ line, body }, ctx) => {
  if (ctx.priority > 0) say({ line }, 'is back, ahead of the backlog');
  const headers = { 'content-type': 'application/json', 'x-line': `${line}` };
  const reply = await fetch(DEMO_ENDPOINT, { method: 'POST', headers, body, signal: ctx.signal });
  await reply.arrayBuffer();
  if (reply.status === 429) return ctx.defer(Number(reply.headers.get('retry-after')) * 1000, '429 with Retry-After');
  if (reply.status === 400) return ctx.fail('the endpoint refused it with 400');
  if (!reply.ok) throw new Error(`the endpoint answered ${reply.status}`);
});

function say(payload: unknown, what: string): void {
  console.log(`  webhook ${String((payload as Webhook).line).padStart(3)} ${what}`);
}

const backend = await backendFor(DEMO_URL);
const worker = createWorker({ backend, handlers: [deliver], logger: false });
worker.on('retried', ({ payload, attempt, delay, reason }) =>
  say(payload, `retried in ${delay} ms after attempt ${attempt}: ${reason}`),
);
worker.on('deferred', ({ payload, delay, reason }) => say(payload, `deferred for ${delay} ms: ${reason}`));
worker.on('dead', ({ payload, cause, reason }) => say(payload, `dead (${cause}): ${reason}`));
worker.on('problem', console.error);

// If the demo is killed, its workers die just as abruptly.
process.on('disconnect', () => process.exit(1)).channel?.unref();
await worker.run();
await backend.close();
