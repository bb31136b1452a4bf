import { rabbitmq } from 'holdfast/rabbitmq';
import type { Open } from '../system.ts';
import { clientOn } from './holdfast.ts';

export const open: Open = async (workload, { amqpUrl, name }) => clientOn(rabbitmq(amqpUrl), workload, name);
