// The work that a case gives a system: its jobs, their handler, and the check that all of them ran.
import { setTimeout as sleep } from 'node:timers/promises';
import { payloadMaker } from './payloads.ts';
import type { Client, JobOptions, Payload, Workload } from './system.ts';

const DAY_MS = 86_400_000;

/** Milliseconds, on a clock that all processes share. */
export const now = (): number => Number(process.hrtime.bigint()) / 1e6;

/** The same numbers for every system. */
const scatter = (n: number, range: number): number => (Math.imul(n + 1, 2654435761) >>> 8) % range;

/** Each number below `count` once, in a jumbled order. The factor is a prime that divides no count in use. */
const shuffle = (n: number, count: number): number => (n * 611_953) % count;

function optionsFor({ priorities, delayed, jobs, held = 0 }: Workload, n: number): JobOptions | undefined {
  if (n >= jobs) return { delay: DAY_MS + shuffle(n, held) * 1000 };
  if (priorities) return { priority: 1 + scatter(n, 10) };
  if (delayed === 'in the past') return { delay: 1 + shuffle(n, jobs) };
  return delayed && { delay: 1 + scatter(n, 1000) };
}

/** Calls `send` for each job at a steady pace, without waiting for earlier calls. */
export async function paced({ jobs, rate = 1 }: Workload, send: (n: number) => Promise<unknown>): Promise<void> {
  const sent: Promise<unknown>[] = [];
  for (const start = now(); sent.length < jobs; await sleep(1)) {
    const due = Math.min(jobs, ((now() - start) * rate) / 1000);
    while (sent.length < due) sent.push(send(sent.length));
  }
  await Promise.all(sent);
}

/** Sends the workload's jobs: at a steady pace, in bulk, or from concurrent callers. */
export async function produce(client: Client, workload: Workload, bulk = false): Promise<void> {
  const { jobs, held = 0, callers = 100, rate, payload } = workload;
  const make = payloadMaker(workload);
  if (rate) await paced(workload, (n) => client.enqueue({ ...make(n), sentAt: now() }));
  else if (bulk) {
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

/** Fills the queue before a drain. */
export async function fill(client: Client, workload: Workload): Promise<void> {
  const { held, priorities, delayed, queues, jobs } = workload;
  const realNow = Date.now;
  // A million different milliseconds take 17 minutes to pass, so the producer's clock stands that far back.
  const past = realNow() - jobs;
  if (delayed === 'in the past') Date.now = () => past;
  await produce(client, workload, !(held || priorities || delayed || queues));
  Date.now = realNow;
  await sleep(delayed ? 1100 : 100);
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
export function countRuns(jobs: number): { ran(n: number): void; all: Promise<void> } {
  const seen = new Uint8Array(jobs);
  let left = jobs;
  let finish = (): void => {};
  const all = new Promise<void>((resolve, reject) => {
    let before = left + 1;
    const watchdog = setInterval(() => {
      if (left > 0 && left === before) reject(new Error(`${left} of ${jobs} jobs never ran`));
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
