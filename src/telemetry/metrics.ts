import { Counter, Gauge, Histogram, Registry } from 'prom-client';
import { type FoundQueue, findQueues } from '../admin/find-queues.ts';
import type { JobEvent, Worker } from '../index.ts';
import { noop, withTimeout } from '../util/async.ts';

const SECONDS = [0.001, 0.005, 0.025, 0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600];

/** A scrape must not hang on a broker that is away. It then has no depth for that broker's queues. */
const COUNT_TIMEOUT_MS = 2000;

/** Adds the workers' Prometheus metrics to a prom-client registry, and returns that. */
export function metrics(workers: Worker | readonly Worker[], registry: Registry = new Registry()): Registry {
  const all = [workers].flat();
  const registers = [registry];
  const labelNames = ['queue', 'name'] as const;
  const outcomes = new Counter({
    name: 'holdfast_deliveries_total',
    help: 'Deliveries by outcome: done, retried, deferred, dropped or dead.',
    labelNames: [...labelNames, 'outcome'],
    registers,
  });
  const histogram = (name: string, help: string): Histogram =>
    new Histogram({ name, help, labelNames, buckets: SECONDS, registers });
  const waits = histogram('holdfast_wait_seconds', 'Time from being due to the start of the handler.');
  const runs = histogram('holdfast_run_seconds', 'Time that handlers ran for.');

  for (const worker of all) {
    // Names come from the wire too, and each one would be a time series for ever.
    const known = new Set(worker.definitions.map(({ name }) => name));
    const labelsOf = ({ queue, name }: JobEvent): { queue: string; name: string } => ({
      queue,
      name: known.has(name) ? name : 'other',
    });
    worker.on('started', (event) => waits.observe(labelsOf(event), event.waited / 1000));
    for (const outcome of ['done', 'retried', 'deferred', 'dropped', 'dead'] as const) {
      worker.on(outcome, (event) => {
        const labels = labelsOf(event);
        outcomes.inc({ ...labels, outcome });
        if (event.duration > 0) runs.observe(labels, event.duration / 1000);
      });
    }
  }

  new Gauge({
    name: 'holdfast_queue_jobs',
    help: 'Jobs in a queue by state: ready, running, held or dead.',
    labelNames: ['queue', 'state'],
    registers,
    async collect() {
      const count = async ({ name, admin }: FoundQueue): Promise<[string, object | undefined]> => [
        name,
        (await withTimeout(COUNT_TIMEOUT_MS, admin.counts(name), noop).catch(noop)) ?? undefined,
      ];
      const counted = await Promise.all((await findQueues(all)).map(count));
      this.reset();
      for (const [queue, counts = {}] of counted) {
        for (const [state, jobs] of Object.entries(counts)) if (jobs !== null) this.inc({ queue, state }, jobs);
      }
    },
  });

  new Gauge({
    name: 'holdfast_backend_connected',
    help: 'Whether the backend is connected: 1 or 0.',
    labelNames: ['backend', 'address'],
    registers,
    collect() {
      for (const { backend } of all)
        this.set({ backend: backend.name, address: backend.address }, backend.connected === false ? 0 : 1);
    },
  });
  return registry;
}
