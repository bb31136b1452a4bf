import type { Workload } from './system.ts';

export interface Case {
  group: string;
  name: string;
  /** holdfast first, and then its peers. */
  systems: string[];
  workload: Workload;
  /** How many times better holdfast is to be than a peer, than the `best` peer, or than itself in another case. */
  targets: Record<string, number>;
}

const REDIS = ['holdfast', 'bullmq', 'bee-queue'];
const EMBEDDED = [...REDIS, 'plainjob'];
const BULL = ['holdfast', 'bullmq'];
const ALONE = ['holdfast'];
const RABBIT = ['holdfast-rabbitmq', 'rascal', 'amqplib', 'amqplib-envelope'];
const ZERO = ['holdfast-zeromq', 'zeromq'];

const DRAIN = 'drain, 100 slots';
const enqueue: Workload = { measure: 'enqueue', jobs: 100_000 };
const drain: Workload = { measure: 'drain', jobs: 100_000, slots: 100 };
const short: Workload = { ...drain, jobs: 30_000 };
const idle: Workload = { measure: 'latency', jobs: 300, rate: 200 };
const loaded: Workload = { measure: 'latency', jobs: 12_000, rate: 5000, slots: 100 };
const stream: Workload = { measure: 'live', jobs: 200_000, slots: 100, remote: true };
const TWICE = { best: 2 };
const LEVEL = { best: 1 };

type Row = [name: string, systems: string[], workload: Workload, targets: Case['targets']];

const groups: Record<string, Row[]> = {
  sqlite: [
    ['enqueue, 100 callers', EMBEDDED, enqueue, { bullmq: 2, 'bee-queue': 1 }],
    ['enqueueMany', EMBEDDED, { ...enqueue, measure: 'bulk' }, { bullmq: 4 }],
    ['enqueue, one at a time', EMBEDDED, { ...enqueue, jobs: 10_000, callers: 1 }, { bullmq: 1 }],
    [DRAIN, EMBEDDED, drain, { best: 3 }],
    ['every job fails once', BULL, { ...drain, failOnce: 'fixed' }, { bullmq: 4 }],
    ['latency, idle, same process', REDIS, idle, { bullmq: 1 }],
    ['drain of a million waiting', ALONE, { ...drain, jobs: 1_000_000 }, { [DRAIN]: 0.8 }],
    ['drain beside a million held', ALONE, { ...drain, held: 1_000_000 }, { [DRAIN]: 0.8 }],
  ],
  features: [
    ['unique enqueue', BULL, { ...enqueue, jobs: 50_000, feature: 'unique' }, TWICE],
    ['debounced enqueue', BULL, { ...enqueue, jobs: 50_000, feature: 'debounce' }, TWICE],
    ['drain under a rate limit', BULL, { ...drain, jobs: 50_000, feature: 'rateLimit' }, TWICE],
    ['drain with 100,000 keys', ALONE, { ...drain, feature: 'key' }, {}],
    ['drain with 400,000 keys', ALONE, { ...drain, jobs: 400_000, feature: 'key' }, { 'drain with 100,000 keys': 0.9 }],
    ['drain in batches', ALONE, { ...drain, slots: 16, feature: 'batch' }, {}],
  ],
  sweep: [
    ['defaults and zod: enqueue', REDIS, { ...enqueue, jobs: 50_000, defaults: true }, TWICE],
    ['defaults and zod: drain', REDIS, { measure: 'drain', jobs: 30_000, defaults: true }, TWICE],
    ['drain, 1 slot', EMBEDDED, { ...drain, jobs: 10_000, slots: 1 }, TWICE],
    ['drain, 1,000 slots', REDIS, { ...short, slots: 1000 }, TWICE],
    ['2 KB: enqueue', REDIS, { ...enqueue, jobs: 15_000, payload: '2KB' }, LEVEL],
    ['2 KB: drain', REDIS, { ...drain, jobs: 15_000, payload: '2KB' }, LEVEL],
    ['64 KB: enqueue', REDIS, { ...enqueue, jobs: 1000, payload: '64KB' }, LEVEL],
    ['64 KB: drain', REDIS, { ...drain, jobs: 1000, payload: '64KB' }, LEVEL],
    ['1 MB: enqueue', REDIS, { ...enqueue, jobs: 60, callers: 10, payload: '1MB' }, LEVEL],
    ['1 MB: drain', REDIS, { ...drain, jobs: 60, slots: 16, payload: '1MB' }, LEVEL],
    ['handlers of 1 to 50 ms', REDIS, { ...drain, jobs: 5000, slow: true }, LEVEL],
    ['producer and worker at once', REDIS, { ...short, measure: 'live', remote: true }, TWICE],
    ['1 worker process', REDIS, { ...short, workers: 1 }, TWICE],
    ['2 worker processes', REDIS, { ...short, workers: 2 }, TWICE],
    ['4 worker processes', REDIS, { ...short, workers: 4 }, TWICE],
    ['200 queues', BULL, { ...short, slots: 16, queues: 200 }, TWICE],
    ['mixed priorities', BULL, { ...short, priorities: true }, TWICE],
    ['jittered backoff', BULL, { ...short, failOnce: 'jitter' }, TWICE],
    ['scattered due times', BULL, { ...short, delayed: true }, TWICE],
    ['latency, idle, across processes', REDIS, { ...idle, remote: true }, LEVEL],
    ['latency, 5,000 a second, same process', REDIS, loaded, LEVEL],
    ['latency, 5,000 a second, across processes', REDIS, { ...loaded, remote: true }, LEVEL],
    ['event-loop delay, 2,000 enqueues a second', REDIS, { measure: 'loop-delay', jobs: 3000, rate: 2000 }, LEVEL],
    ['start-up to the first enqueue', EMBEDDED, { measure: 'start-up', jobs: 1 }, LEVEL],
  ],
  rabbitmq: [
    ['enqueue, 100 callers', RABBIT, { ...enqueue, jobs: 30_000 }, { rascal: 3, amqplib: 0.9 }],
    ['enqueue, one at a time', RABBIT, { ...enqueue, jobs: 2000, callers: 1 }, { amqplib: 0.9 }],
    [DRAIN, RABBIT, { ...drain, jobs: 40_000 }, { rascal: 1.2, amqplib: 0.9 }],
    ['drain, 16 slots', RABBIT, { measure: 'drain', jobs: 20_000 }, { amqplib: 0.9 }],
    ['64 KB: drain', RABBIT, { ...drain, jobs: 1000, payload: '64KB' }, { amqplib: 0.9 }],
    ['latency, idle', RABBIT, idle, { amqplib: 0.9 }],
    ['enqueue of a million', RABBIT.slice(0, 1), { ...enqueue, jobs: 1_000_000 }, {}],
    ['every job fails once', RABBIT.slice(0, 2), { ...drain, jobs: 20_000, failOnce: 'fixed' }, { rascal: 2 }],
  ],
  zeromq: [
    ['queue', ZERO, stream, { zeromq: 0.9 }],
    ['fan-out', ZERO, { ...stream, pattern: 'fanout' }, { zeromq: 0.9 }],
    ['requests', ZERO, { ...stream, jobs: 100_000, pattern: 'rpc' }, { zeromq: 0.8 }],
    ['queue, 64 KB', ZERO, { ...stream, jobs: 3000, payload: '64KB' }, { zeromq: 0.9 }],
    [
      'every message fails once',
      ['holdfast-zeromq', 'bullmq'],
      { ...stream, jobs: 100_000, failOnce: 'fixed' },
      { bullmq: 4 },
    ],
  ],
};

export const cases: Case[] = Object.entries(groups).flatMap(([group, rows]) =>
  rows.map(([name, systems, workload, targets]) => ({ group, name, systems, workload, targets })),
);

/** These run once, and show how the memory grew. */
export function isHuge({ workload }: Case): boolean {
  return workload.jobs + (workload.held ?? 0) >= 400_000;
}
