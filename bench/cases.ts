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
const EXTRAS = ['holdfast-extras'];
const RABBIT = ['holdfast-rabbitmq', 'rascal', 'amqplib', 'amqplib-envelope'];
const AMQP = ['holdfast-rabbitmq', 'amqplib', 'amqplib-envelope'];
const ZERO = ['holdfast-zeromq', 'zeromq'];

const MILLION = 1_000_000;
const SLOW = 'handlers of 1 to 50 ms';
const START_UP = 'start-up to the first enqueue';
const HOLD = 'enqueue with a million different due times';
const DRAIN = 'drain, 100 slots';
const enqueue: Workload = { measure: 'enqueue', jobs: 100_000 };
const drain: Workload = { measure: 'drain', jobs: 100_000, slots: 100 };
const short: Workload = { ...drain, jobs: 30_000 };
const idle: Workload = { measure: 'latency', jobs: 300, rate: 200 };
const loaded: Workload = { measure: 'latency', jobs: 10_000, slots: 100, halfLoad: true };
const startUp: Workload = { measure: 'start-up', jobs: 1 };
const hold: Workload = { measure: 'hold', jobs: 0, held: MILLION };
const slow = { jobs: 5000, slow: true };
const stream: Workload = { measure: 'live', jobs: 200_000, slots: 100, remote: true };
const flow: Workload = { ...stream, jobs: 100_000 };
const NEAR = { amqplib: 0.9, zeromq: 0.9 };
const TWICE = { best: 2 };
const LEVEL = { best: 1 };

type Row = [name: string, systems: string[], workload: Workload, targets: Case['targets']];

const SIZES: [string, Partial<Workload>][] = [
  ['2 KB', { jobs: 15_000, payload: '2KB' }],
  ['64 KB', { jobs: 1000, payload: '64KB' }],
  ['1 MB', { jobs: 60, callers: 10, slots: 16, payload: '1MB' }],
];
const PROCESSES = [
  ['1 worker process', 1],
  ['2 worker processes', 2],
  ['4 worker processes', 4],
] as const;

/** For a backend with a backlog. `other` is the target where the payload or the handler is the limit. */
function sweep(
  systems: string[],
  base: Workload,
  target: Case['targets'],
  other: Case['targets'],
  peers: Record<string, string[]> = {},
): Row[] {
  const defaults: Workload = { ...base, slots: undefined, defaults: true };
  const rows: [string, Workload, Case['targets']?][] = [
    ['defaults and zod: enqueue', { ...defaults, measure: 'enqueue' }],
    ['defaults and zod: drain', defaults],
    ['drain, 1 slot', { ...base, jobs: base.jobs / 3, slots: 1 }],
    ['drain, 1,000 slots', { ...base, slots: 1000 }],
    ...SIZES.flatMap(([name, size]) =>
      (['enqueue', 'drain'] as const).map((measure): (typeof rows)[0] => [
        `${name}: ${measure}`,
        { ...base, ...size, measure },
        other,
      ]),
    ),
    [SLOW, { ...base, ...slow }, other],
    ['producer and worker at once', { ...base, measure: 'live', remote: true }],
    ...PROCESSES.map(([name, workers]): (typeof rows)[0] => [name, { ...base, workers }]),
    ['200 queues', { ...base, slots: 16, queues: 200 }],
    ['mixed priorities', { ...base, priorities: true }],
  ];
  return rows.map(([name, workload, targets = target]) => [name, peers[name] ?? systems, workload, targets]);
}

function timings(systems: string[], target: Case['targets']): Row[] {
  return [
    ['latency, idle, same process', systems, idle, target],
    ['latency, idle, across processes', systems, { ...idle, remote: true }, target],
    ['latency, half load, same process', systems, loaded, target],
    ['latency, half load, across processes', systems, { ...loaded, remote: true }, target],
    ['event-loop delay of a web server', systems, { measure: 'web', jobs: 1500, rate: 500, workers: 1 }, target],
  ];
}

const groups: Record<string, Row[]> = {
  sqlite: [
    ['enqueue, 100 callers', EMBEDDED, enqueue, { bullmq: 2, 'bee-queue': 1 }],
    ['enqueueMany', EMBEDDED, { ...enqueue, measure: 'bulk' }, { bullmq: 4 }],
    ['enqueue, one at a time', EMBEDDED, { ...enqueue, jobs: 10_000, callers: 1 }, { bullmq: 1 }],
    [DRAIN, EMBEDDED, drain, { best: 3 }],
    ['every job fails once', BULL, { ...drain, failOnce: 'fixed' }, { bullmq: 4 }],
    ['latency, idle, same process', REDIS, idle, { bullmq: 1 }],
    ['drain of a million waiting', ALONE, { ...drain, jobs: MILLION }, { [DRAIN]: 0.8 }],
    ['drain beside a million held', ALONE, { ...drain, held: MILLION }, { [DRAIN]: 0.8 }],
  ],
  features: [
    ['unique enqueue', BULL, { ...enqueue, jobs: 50_000, feature: 'unique' }, TWICE],
    ['debounced enqueue', BULL, { ...enqueue, jobs: 50_000, feature: 'debounce' }, TWICE],
    ['drain under a rate limit', BULL, { ...drain, jobs: 50_000, feature: 'rateLimit' }, TWICE],
    ['drain with 100,000 keys', ALONE, { ...drain, feature: 'key' }, {}],
    ['drain with 400,000 keys', ALONE, { ...drain, jobs: 400_000, feature: 'key' }, { 'drain with 100,000 keys': 0.9 }],
    ['drain in batches', ALONE, { ...drain, slots: 16, feature: 'batch' }, {}],
    ['every job is deferred once', BULL, { ...short, feature: 'defer' }, TWICE],
    ['every job dies', BULL, { ...short, feature: 'dead' }, TWICE],
    ['enqueueInTransaction, 1,000 in each', EXTRAS, { ...short, measure: 'bulk', feature: 'transaction' }, {}],
    ['MessagePack, 2 KB: enqueue', EXTRAS, { ...enqueue, jobs: 10_000, payload: '2KB', feature: 'msgpack' }, {}],
    ['MessagePack, 2 KB: drain', EXTRAS, { ...drain, jobs: 10_000, payload: '2KB', feature: 'msgpack' }, {}],
    ['drain with metrics and unsampled spans', EXTRAS, { ...short, feature: 'telemetry' }, {}],
    ['drain on the memory backend', ['holdfast-memory'], drain, {}],
  ],
  'sqlite sweep': [
    ...sweep(REDIS, short, TWICE, LEVEL, { '200 queues': BULL, 'mixed priorities': BULL, 'drain, 1 slot': EMBEDDED }),
    ['jittered backoff', BULL, { ...short, failOnce: 'jitter' }, TWICE],
    ['scattered due times', BULL, { ...short, delayed: 'for a second' }, TWICE],
    ['a million different due times', BULL, { ...drain, jobs: MILLION, delayed: 'in the past' }, TWICE],
    ...timings(REDIS, LEVEL),
    [START_UP, EMBEDDED, startUp, LEVEL],
  ],
  rabbitmq: [
    ['enqueue, 100 callers', RABBIT, { ...enqueue, jobs: 30_000 }, { rascal: 3, amqplib: 0.9 }],
    ['enqueue, one at a time', RABBIT, { ...enqueue, jobs: 2000, callers: 1 }, { amqplib: 0.9 }],
    [DRAIN, RABBIT, { ...drain, jobs: 40_000 }, { rascal: 1.2, amqplib: 0.9 }],

    ['enqueue of a million', RABBIT.slice(0, 1), { ...enqueue, jobs: MILLION }, {}],
    ['every job fails once', RABBIT.slice(0, 2), { ...drain, jobs: 20_000, failOnce: 'fixed' }, { rascal: 2 }],
  ],
  'rabbitmq sweep': [
    ...sweep(AMQP, { ...drain, jobs: 15_000 }, NEAR, NEAR),
    ...timings(AMQP, NEAR),
    [START_UP, AMQP, startUp, NEAR],
    ['jittered backoff', AMQP.slice(0, 1), { ...drain, jobs: 10_000, failOnce: 'jitter' }, {}],
    [HOLD, AMQP.slice(0, 1), hold, {}],
  ],
  zeromq: [
    ['queue', ZERO, stream, { zeromq: 0.9 }],
    ['fan-out', ZERO, { ...stream, pattern: 'fanout' }, { zeromq: 0.9 }],
    ['requests', ZERO, { ...stream, jobs: 100_000, pattern: 'rpc' }, { zeromq: 0.8 }],

    [
      'every message fails once',
      ['holdfast-zeromq', 'bullmq'],
      { ...stream, jobs: 100_000, failOnce: 'fixed' },
      { bullmq: 4 },
    ],
  ],
  // A socket keeps no backlog to fill or drain and has no priorities, so each rate is of a live stream.
  'zeromq sweep': [
    ['defaults and zod', ZERO, { ...flow, slots: undefined, defaults: true }, NEAR],
    ['1 slot', ZERO, { ...flow, slots: 1 }, NEAR],
    ['1,000 slots', ZERO, { ...flow, slots: 1000 }, NEAR],
    ...SIZES.map(([name, size]): Row => [name, ZERO, { ...flow, ...size }, NEAR]),
    [SLOW, ZERO, { ...flow, ...slow }, NEAR],
    ...PROCESSES.map(([name, workers]): Row => [name, ZERO, { ...flow, remote: false, workers }, NEAR]),
    ['200 queues', ZERO, { ...flow, slots: 16, queues: 200 }, NEAR],
    ...timings(ZERO, NEAR),
    [START_UP, ZERO, { ...startUp, workers: 1 }, NEAR],
    ['jittered backoff', ['holdfast-zeromq', 'bullmq'], { ...flow, jobs: 20_000, failOnce: 'jitter' }, TWICE],
    [HOLD, ZERO.slice(0, 1), hold, {}],
  ],
};

export const cases: Case[] = Object.entries(groups).flatMap(([group, rows]) =>
  rows.map(([name, systems, workload, targets]) => ({ group, name, systems, workload, targets })),
);

/** These run once, and show how the memory grew. */
export function isHuge({ workload }: Case): boolean {
  return workload.jobs + (workload.held ?? 0) >= 400_000;
}
