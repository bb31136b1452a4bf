import type { Backend } from '../backend.ts';
import { RabbitmqBackend } from './backend.ts';
import { parseSettings, type RabbitmqOptions } from './settings.ts';

export type { RabbitmqOptions };

/** Jobs in RabbitMQ 3.10 or later, with no plugin. Give several URLs for a cluster. It connects on first use. */
export function rabbitmq(url: string | readonly string[], options?: RabbitmqOptions): Backend {
  return new RabbitmqBackend(parseSettings(url, options));
}
