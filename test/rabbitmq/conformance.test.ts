import { rabbitmq } from 'holdfast/rabbitmq';
import { conforms } from '../support/conformance.ts';
import { needing } from '../support/needs.ts';
import { isVersion3, QUICK, url, withoutBroker } from './support.ts';

const old = url && (await isVersion3());

needing(withoutBroker, 'RabbitMQ', () => {
  for (const queueType of ['classic', 'quorum']) {
    for (const holds of ['durable', 'expiring']) {
      const lacks = queueType === 'quorum' && old ? { priorities: 'quorum queues have none before 4.0' } : {};
      conforms(
        `${queueType} queues, ${holds} holds`,
        { open: () => rabbitmq(url, { queueType, holds, ...QUICK }), lacks },
        { concurrent: true },
      );
    }
  }
});
