import { setTimeout as sleep } from 'node:timers/promises';
import type { Backend, Settlement } from 'holdfast';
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
  const subscribe = backend.subscribe.bind(backend);
  backend.subscribe = async (consumer) => {
    const subscription = await subscribe(consumer);
    const settle = subscription.settle.bind(subscription);
    const backwards = (settlement: Settlement): Settlement => {
      const { delivery, transition } = settlement;
      if (!('job' in transition)) return settlement;
      for (const { queue } of consumer.queues) void sleep(100).then(() => backend.enqueue(queue, [transition.job]));
      return { delivery, transition: { to: 'forwarded' } };
    };
    subscription.settle = (batch) => settle(batch.map(backwards));
    return subscription;
  };
}
