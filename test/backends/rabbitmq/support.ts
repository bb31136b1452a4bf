import { connect } from 'amqplib';
import { onTestFinished } from 'vitest';
import { findBroker, NO_BROKER } from '../../support/broker.ts';

export const url = process.env.AMQP_URL;
export const withoutBroker = !url && NO_BROKER;
export const withoutOwnBroker = !findBroker() && NO_BROKER;

export const QUICK = { retryGranularity: 125, deferGranularity: 125 };

/** A plain client. Each call gets a channel of its own, since a refusal closes it. */
export async function plainClient(address = url) {
  const connection = await connect(address, { noDelay: true });
  connection.on('error', () => {});
  onTestFinished(() => connection.close().catch(() => {}));
  const channel = async () => (await connection.createConfirmChannel()).on('error', () => {});
  return {
    channel,
    length: async (queue) =>
      (await channel()).checkQueue(queue).then(
        ({ messageCount }) => messageCount,
        () => 'missing',
      ),
  };
}

export async function isVersion3() {
  const connection = await connect(url);
  await connection.close();
  return connection.connection.serverProperties.version.startsWith('3.');
}
