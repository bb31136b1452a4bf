import { test } from 'vitest';
import { withoutOwnBroker } from '../backends/rabbitmq/support.ts';
import { needing } from '../support/needs.ts';
import { losesNothing } from './support.ts';

needing(withoutOwnBroker, 'a short fault campaign', () => {
  test('loses nothing on RabbitMQ', { timeout: 240_000 }, () => losesNothing('rabbitmq'));
});
