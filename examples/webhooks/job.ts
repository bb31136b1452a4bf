import { defineJob, defineQueues, type Job } from 'holdfast';
import { z } from 'zod';

const schema = z.object({ line: z.int(), body: z.string() });
export type Webhook = z.infer<typeof schema>;

/** Each input file gets a queue of its own, so that an interrupted run is never mixed with another. */
export function defineDelivery(run: string): Job<Webhook, Webhook> {
  const queues = defineQueues({ webhooks: { concurrency: 4 } }, { prefix: `demo.${run}` });
  return defineJob('deliver', {
    queue: queues.webhooks,
    schema,
    retry: { maxAttempts: 3, backoff: { base: '200ms' } },
  });
}
