import { connect } from 'amqplib';
import { rabbitmq } from 'holdfast/rabbitmq';
import { conforms } from '../support/conformance.ts';
import { needing } from '../support/needs.ts';
import { QUICK, url, withoutBroker } from './support.ts';

const connection = url && (await connect(url));
const isVersion3 = connection?.connection.serverProperties.version.startsWith('3.');
await connection?.close();

needing(withoutBroker, 'RabbitMQ', () => {
  for (const queueType of ['classic', 'quorum']) {
    for (const holds of ['durable', 'expiring']) {
      const lacks = queueType === 'quorum' && isVersion3 ? { priorities: 'quorum queues have none before 4.0' } : {};
      conforms(
        `${queueType} queues, ${holds} holds`,
        { open: () => rabbitmq(url, { queueType, holds, ...QUICK }), lacks },
        { concurrent: true },
      );
    }
  }
});
