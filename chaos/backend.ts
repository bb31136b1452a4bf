import { setTimeout as sleep } from 'node:timers/promises';
import type { Backend, Consumer, Delivery } from 'holdfast';
import { memory } from 'holdfast/memory';
import { rabbitmq } from 'holdfast/rabbitmq';
import { sqlite } from 'holdfast/sqlite';
import { zmqQueue } from 'holdfast/zeromq';
import { HOLD_MS, type ProcessConfig } from './plan.ts';

export function openBackend({ backend, role, address, store }: ProcessConfig): Backend {
  if (backend === 'sqlite') return sqlite(address);
  if (backend === 'rabbitmq')
    return rabbitmq(address, { heartbeat: '1s', retryGranularity: HOLD_MS, deferGranularity: HOLD_MS });
  return role === 'producer'
    ? zmqQueue({ bind: address, store: memory() })
    : zmqQueue({ connect: address, store: sqlite(store) });
}

/** Breaks "store the copy, then let go" by doing the two the other way round, to show that the ledger notices. */
export function sabotage(backend: Backend): void {
  const consume = backend.consume.bind(backend);
  const backwards = (consumer: Consumer, delivery: Delivery): Delivery =>
    Object.assign(delivery, {
      async replace(successor: Parameters<Delivery['replace']>[0]) {
        delivery.finish();
        await sleep(100);
        await backend.publish(consumer.queue, [successor]);
      },
    });
  backend.consume = (consumers) => {
    for (const consumer of consumers) {
      const deliver = consumer.deliver.bind(consumer);
      consumer.deliver = (deliveries) => deliver(deliveries.map((delivery) => backwards(consumer, delivery)));
    }
    return consume(consumers);
  };
}
