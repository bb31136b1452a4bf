import { connect } from 'amqplib';
import type { Open, Payload } from '../system.ts';

/** The bare client on the same kind of queue: persistent messages, pipelined confirms, one ack for each. */
export const open: Open = async ({ slots = 16 }, { amqpUrl, name }) => {
  const [publishing, consuming] = await Promise.all([
    connect(amqpUrl, { noDelay: true }),
    connect(amqpUrl, { noDelay: true }),
  ]);
  const out = await publishing.createConfirmChannel();
  await out.assertQueue(name, { durable: true, maxPriority: 10 });
  const enqueue = (payload: Payload): Promise<void> =>
    new Promise((resolve, reject) => {
      const body = Buffer.from(JSON.stringify(payload));
      out.sendToQueue(name, body, { persistent: true, priority: 0 }, (error) => (error ? reject(error) : resolve()));
    });
  return {
    enqueue,
    enqueueMany: (payloads) => Promise.all(payloads.map(enqueue)),
    async work(run) {
      const channel = await consuming.createChannel();
      await channel.prefetch(slots);
      await channel.consume(
        name,
        (message) => message && run(JSON.parse(message.content.toString())).then(() => channel.ack(message)),
      );
    },
    async close() {
      await Promise.all([publishing.close(), consuming.close()]);
    },
  };
};
