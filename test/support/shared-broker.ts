import { Broker, findBroker } from './broker.ts';

/** One broker for the tests that leave it running and unchanged. */
export default async function setup() {
  if (process.env.AMQP_URL || !findBroker()) return;
  const broker = await Broker.start();
  process.env.AMQP_URL = broker.url;
  return () => broker.remove();
}
