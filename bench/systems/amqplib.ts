import { connect, type Options } from 'amqplib';
import { checker } from '../payloads.ts';
import type { JobOptions, Open, Payload } from '../system.ts';

export interface Wire {
  write(payload: Payload, queue: string): [body: unknown, options: Options.Publish];
  read(body: Payload): Payload;
}

/** The bare client on the same kind of queue: persistent messages, pipelined confirms, one ack for each. */
export function bare(wire: Wire): Open {
  return async (workload, { amqpUrl, name }) => {
    const { slots = 16, queues: count = 1 } = workload;
    const check = checker(workload);
    const queues = Array.from({ length: count }, (_, index) => `${name}.q${index}`);
    const [publishing, consuming] = await Promise.all([
      connect(amqpUrl, { noDelay: true }),
      connect(amqpUrl, { noDelay: true }),
    ]);
    const out = await publishing.createConfirmChannel();
    for (const queue of queues) await out.assertQueue(queue, { durable: true, maxPriority: 10 });
    const enqueue = (payload: Payload, { priority }: JobOptions = {}): Promise<void> =>
      new Promise((resolve, reject) => {
        const queue = queues[payload.n % count] as string;
        const [body, options] = wire.write(check(payload), queue);
        if (priority) options.priority = priority;
        out.sendToQueue(queue, Buffer.from(JSON.stringify(body)), options, (error) =>
          error ? reject(error) : resolve(),
        );
      });
    return {
      enqueue,
      enqueueMany: (payloads) => Promise.all(payloads.map((payload) => enqueue(payload))),
      async work(run) {
        for (const queue of queues) {
          const channel = await consuming.createChannel();
          await channel.prefetch(slots);
          await channel.consume(
            queue,
            (message) =>
              message && run(check(wire.read(JSON.parse(message.content.toString())))).then(() => channel.ack(message)),
          );
        }
      },
      async close() {
        await Promise.all([publishing.close(), consuming.close()]);
      },
    };
  };
}

export const open: Open = bare({
  write: (payload) => [payload, { persistent: true, priority: 0 }],
  read: (body) => body,
});
