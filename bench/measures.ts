import { monitorEventLoopDelay } from 'node:perf_hooks';
import { countRuns, fill, handlerFor, now, produce } from './load.ts';
import type { Client, Environment, Workload } from './system.ts';
import { serve } from './web.ts';

/** `value` is jobs a second, or milliseconds for the measures of time. */
export interface Sample {
  value: number;
  p99?: number;
  /** How far the process's resident memory grew while it was measured. */
  grownMB?: number;
}

export type Role = 'worker' | 'producer' | 'visitor';

export interface Run {
  client: Client;
  workload: Workload;
  place: Environment;
  /** How many milliseconds it took to load the system and open the client. */
  openedIn: number;
  /**
   * Starts the same system in another process. `ran` gets the numbers of the jobs that it runs.
   * `go` resolves once a worker is taking jobs, or the others have sent all theirs.
   */
  helper(role: Role, ran?: (n: number) => void): Promise<{ go(): Promise<unknown> }>;
}

async function timed(jobs: number, work: () => Promise<unknown>): Promise<Sample> {
  const before = process.memoryUsage.rss();
  let peak = before;
  const sampler = setInterval(() => {
    peak = Math.max(peak, process.memoryUsage.rss());
  }, 100);
  const start = now();
  await work();
  const value = (jobs * 1000) / (now() - start);
  clearInterval(sampler);
  return { value, grownMB: (peak - before) / 1e6 };
}

export async function measure({ client, workload, place, openedIn, helper }: Run): Promise<Sample> {
  const { jobs, held = 0, workers = 0, remote } = workload;
  const { ran, all } = countRuns(jobs);
  const producer = remote ? await helper('producer') : undefined;
  const others = await Promise.all(Array.from({ length: workers }, () => helper('worker', ran)));
  const send = (): Promise<unknown> => (producer ? producer.go() : produce(client, workload));
  const work = (): Promise<unknown> =>
    workers > 0 ? Promise.all(others.map((other) => other.go())) : client.work(handlerFor(workload, ran));
  /** Untimed: the jobs whose enqueueing was measured must really run. */
  const verified = async (sample: Sample): Promise<Sample> => {
    if (workload.feature === 'debounce') return sample;
    if (workers === 0) await work();
    await all;
    return sample;
  };

  switch (workload.measure) {
    case 'enqueue':
    case 'bulk':
      return verified(await timed(jobs, () => produce(client, workload, workload.measure === 'bulk')));
    case 'hold': {
      const sample = await timed(held, send);
      const found = await client.countHeld?.();
      if (found !== held) throw new Error(`${found} of ${held} jobs are held`);
      return sample;
    }
    case 'start-up': {
      if (workers > 0) await work();
      const start = now();
      await send();
      return verified({ value: openedIn + now() - start });
    }
    case 'web': {
      const delay = monitorEventLoopDelay({ resolution: 1 });
      const [visitor, server] = await Promise.all([helper('visitor'), serve(client, place), work()]);
      // The first tenth warms up connections and the compiler.
      setTimeout(() => delay.enable(), (jobs * 100) / (workload.rate as number));
      await visitor.go();
      server.close();
      return verified({ value: delay.percentile(50) / 1e6, p99: delay.percentile(99) / 1e6 });
    }
    case 'drain':
      await fill(client, workload);
      return timed(jobs, () => Promise.all([work(), all]));
    case 'live':
      await work();
      return timed(jobs, () => Promise.all([send(), all]));
    case 'latency': {
      const waits: number[] = [];
      await client.work(
        handlerFor(workload, (n, { sentAt = 0 }) => {
          if (n >= jobs / 10) waits.push(now() - sentAt);
          ran(n);
        }),
      );
      await Promise.all([send(), all]);
      waits.sort((a, b) => a - b);
      return { value: waits[waits.length >> 1] as number, p99: waits[Math.floor(waits.length * 0.99)] };
    }
  }
}
