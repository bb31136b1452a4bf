import { connect, type Options } from 'amqplib';
import type { Open, Payload } from '../system.ts';

export interface Wire {
  write(payload: Payload, queue: string): [body: unknown, options: Options.Publish];
  read(body: Payload): Payload;
}

/** The bare client on the same kind of queue: persistent messages, pipelined confirms, one ack for each. */
export function bare(wire: Wire): Open {
  return async ({ slots = 16 }, { amqpUrl, name }) => {
    const [publishing, consuming] = await Promise.all([
      connect(amqpUrl, { noDelay: true }),
      connect(amqpUrl, { noDelay: true }),
    ]);
    const out = await publishing.createConfirmChannel();
    await out.assertQueue(name, { durable: true, maxPriority: 10 });
    const enqueue = (payload: Payload): Promise<void> =>
      new Promise((resolve, reject) => {
        const [body, options] = wire.write(payload, name);
        out.sendToQueue(name, Buffer.from(JSON.stringify(body)), options, (error) =>
          error ? reject(error) : resolve(),
        );
      });
    return {
      enqueue,
      enqueueMany: (payloads) => Promise.all(payloads.map(enqueue)),
      async work(run) {
        const channel = await consuming.createChannel();
        await channel.prefetch(slots);
        await channel.consume(
          name,
          (message) =>
            message && run(wire.read(JSON.parse(message.content.toString()))).then(() => channel.ack(message)),
        );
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
