// What the campaign's jobs do, and what its processes are told.

export type BackendName = 'sqlite' | 'rabbitmq' | 'zeromq';

export const QUEUE = 'chaos';
export const MAX_ATTEMPTS = 4;
export const TIMEOUT_MS = 1000;

/** Every hold is this long: a delay, a backoff and a deferral. */
export const HOLD_MS = 250;

/** While there are no faults, a held job must start again within this many milliseconds of its time. */
export const LATE_AFTER_MS = 4000;

/** A job that polls defers itself this often. That keeps the top priority in the holds for longer than `LATE_AFTER`. */
export const POLLS = 24;

export type Behaviour = 'succeed' | 'delayed' | 'retry' | 'defer' | 'poll' | 'time out' | 'fail' | 'exhaust';

/** Out of every thousand jobs. */
const SHARES: [Behaviour, number][] = [
  ['delayed', 40],
  ['retry', 50],
  ['defer', 40],
  ['poll', 4],
  ['time out', 2],
  ['fail', 10],
  ['exhaust', 10],
];

export function behaviourOf(n: number): Behaviour {
  let place = (n * 37) % 1000;
  for (const [fate, share] of SHARES) {
    if (place < share) return fate;
    place -= share;
  }
  return 'succeed';
}

/** Priorities on both sides of 5, where RabbitMQ 4 draws a line. Deferred jobs add the top one. */
export function priorityOf(n: number): number {
  return [0, 0, 0, 3, 0, 0, 7][n % 7] as number;
}

export interface ProcessConfig {
  role: 'producer' | 'worker';
  backend: BackendName;
  /** A path, a URL or an endpoint. */
  address: string;
  /** The SQLite file that ZeroMQ workers keep their copies in. */
  store: string;
  ledger: string;
  /** A producer numbers its jobs from here, and sends this many a second. */
  first: number;
  rate: number;
  sabotage: boolean;
}
