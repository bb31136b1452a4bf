import { rabbitmq } from 'holdfast/rabbitmq';
import { conforms } from '../../support/conformance.ts';
import { needing } from '../../support/needs.ts';
import { isVersion3, QUICK, url, withoutBroker } from './support.ts';

const old = url && (await isVersion3());

needing(withoutBroker, 'RabbitMQ', () => {
  for (const queueType of ['classic', 'quorum']) {
    for (const holds of ['durable', 'expiring']) {
      const lacks = queueType === 'quorum' && old ? { priorities: 'quorum queues have none before 4.0' } : {};
      // An expiring hold of 125 ms is gone after 250. A busy machine can miss that, and then a job is sent twice.
      const granularity = holds === 'durable' ? QUICK : { retryGranularity: 500, deferGranularity: 500 };
      conforms(
        `${queueType} queues, ${holds} holds`,
        { open: () => rabbitmq(url, { queueType, holds, ...granularity }), lacks },
        { concurrent: true },
      );
    }
  }
});
