import rascal from 'rascal';
import type { Open, Payload } from '../system.ts';

/** Rascal's defaults, with its documented way to retry later: forward to a queue with a TTL that dead-letters back. */
export const open: Open = async ({ slots = 16 }, { amqpUrl, name }) => {
  const wait = `${name}.wait`;
  const back = { 'x-message-ttl': 1000, 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': name };
  const vhost = {
    connection: { url: amqpUrl, socketOptions: { noDelay: true, timeout: 10_000 } },
    queues: { [name]: { options: { arguments: { 'x-max-priority': 10 } } }, [wait]: { options: { arguments: back } } },
    publications: { work: { queue: name }, later: { queue: wait } },
    subscriptions: { work: { queue: name, prefetch: slots, closeTimeout: 100 } },
  };
  const broker = await rascal.BrokerAsPromised.create(rascal.withDefaultConfig({ vhosts: { '/': vhost } }));
  broker.on('error', console.error);
  const enqueue = async (payload: Payload): Promise<unknown> => {
    const publication = await broker.publish('work', payload);
    return new Promise((resolve, reject) => publication.on('success', resolve).on('error', reject));
  };
  return {
    enqueue,
    enqueueMany: (payloads) => Promise.all(payloads.map(enqueue)),
    async work(run) {
      const subscription = await broker.subscribe('work');
      subscription.on('error', console.error).on('message', (_message, payload, settle) => {
        run(payload).then(
          () => settle(),
          (error) => settle(error, { strategy: 'forward', publication: 'later' }),
        );
      });
    },
    close: () => broker.shutdown(),
  };
};
