import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { payloadMaker } from './payloads.ts';
import type { Client, JobOptions, Payload, Workload } from './system.ts';

/** `value` is jobs a second, or milliseconds for the measures of time. */
export interface Sample {
  value: number;
  p99?: number;
  /** How far the process's resident memory grew while it was measured. */
  grownMB?: number;
}

/** Starts the same system in another process. `ran` gets the numbers of the jobs that it runs. */
export type Helper = (role: 'worker' | 'producer', ran?: (n: number) => void) => Promise<{ go(): void }>;

const now = (): number => Number(process.hrtime.bigint()) / 1e6;

/** The same numbers for every system. */
const scatter = (n: number, range: number): number => (Math.imul(n + 1, 2654435761) >>> 8) % range;

function optionsFor({ priorities, delayed, jobs }: Workload, n: number): JobOptions | undefined {
  if (n >= jobs) return { delay: 86_400_000 + n };
  if (priorities) return { priority: 1 + scatter(n, 10) };
  return delayed ? { delay: 1 + scatter(n, 1000) } : undefined;
}

/** Sends the workload's jobs: at a steady pace, in bulk, or from concurrent callers. */
export async function produce(client: Client, workload: Workload, bulk = false): Promise<void> {
  const { jobs, held = 0, callers = 100, rate, payload } = workload;
  const make = payloadMaker(workload);
  if (rate) {
    const sent: Promise<unknown>[] = [];
    for (const start = now(); sent.length < jobs; await sleep(1)) {
      const due = Math.min(jobs, ((now() - start) * rate) / 1000);
      while (sent.length < due) sent.push(client.enqueue({ ...make(sent.length), sentAt: now() }));
    }
    await Promise.all(sent);
  } else if (bulk) {
    const size = payload ? 20 : 1000;
    for (let n = 0; n < jobs; n += size)
      await client.enqueueMany(Array.from({ length: Math.min(size, jobs - n) }, (_, i) => make(n + i)));
  } else {
    let next = 0;
    const caller = async (): Promise<void> => {
      for (let n = next++; n < jobs + held; n = next++) await client.enqueue(make(n), optionsFor(workload, n));
    };
    await Promise.all(Array.from({ length: callers }, caller));
  }
}

export function handlerFor(
  { slow, failOnce, jobs }: Workload,
  ran: (n: number, payload: Payload) => void,
): (payload: Payload) => Promise<void> {
  const failed = new Uint8Array(jobs);
  return async (payload) => {
    if (failOnce && (failed[payload.n] as number) === 0) {
      failed[payload.n] = 1;
      throw new Error('first attempt');
    }
    if (slow) await sleep(1 + scatter(payload.n, 50));
    ran(payload.n, payload);
  };
}

/** Resolves when every job has run, and rejects if none does for a long time. */
function tally(jobs: number): { ran(n: number): void; all: Promise<void> } {
  const seen = new Uint8Array(jobs);
  let left = jobs;
  let finish = (): void => {};
  const all = new Promise<void>((resolve, reject) => {
    let before = left + 1;
    const watchdog = setInterval(() => {
      if (left === before) reject(new Error(`${left} of ${jobs} jobs never ran`));
      before = left;
    }, 60_000).unref();
    finish = () => resolve(clearInterval(watchdog));
  });
  return {
    all,
    ran(n) {
      if (seen[n] !== 0) return;
      seen[n] = 1;
      if (--left === 0) finish();
    },
  };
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

export async function measure(client: Client, workload: Workload, helper: Helper, startedAt: number): Promise<Sample> {
  const { jobs, workers = 0, remote } = workload;
  const { ran, all } = tally(jobs);
  const producer = remote ? await helper('producer') : undefined;
  const send = async (): Promise<void> => (producer ? producer.go() : produce(client, workload));
  /** Untimed: the jobs whose enqueueing was measured must really run. */
  const verified = async (sample: Sample): Promise<Sample> => {
    if (workload.feature === 'debounce') return sample;
    await client.work(handlerFor(workload, ran));
    await all;
    return sample;
  };

  switch (workload.measure) {
    case 'enqueue':
    case 'bulk':
      return verified(await timed(jobs, () => produce(client, workload, workload.measure === 'bulk')));
    case 'start-up':
      await send();
      return verified({ value: performance.now() - startedAt });
    case 'loop-delay': {
      const delay = monitorEventLoopDelay({ resolution: 1 });
      await client.enqueue(payloadMaker(workload)(0));
      delay.enable();
      await send();
      return verified({ value: delay.percentile(50) / 1e6, p99: delay.percentile(99) / 1e6 });
    }
    case 'drain': {
      const { held, priorities, delayed, queues } = workload;
      await produce(client, workload, !(held || priorities || delayed || queues));
      await sleep(delayed ? 1100 : 100);
      const others = await Promise.all(Array.from({ length: workers }, () => helper('worker', ran)));
      return timed(jobs, async () => {
        for (const other of others) other.go();
        if (workers === 0) await client.work(handlerFor(workload, ran));
        await all;
      });
    }
    case 'live':
      await client.work(handlerFor(workload, ran));
      return timed(jobs, () => Promise.all([send(), all]));
    case 'latency': {
      const waits: number[] = [];
      await client.work(
        handlerFor(workload, (n, { sentAt = 0 }) => {
          // The first tenth warms up connections and the compiler.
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
