export interface Payload {
  /** The job's number, by which the benchmark checks that each one ran. */
  n: number;
  /** When it was enqueued, on a clock that all processes share. */
  sentAt?: number;
  [field: string]: unknown;
}

/** One case's settings. A system that cannot honour one is not listed for that case. */
export interface Workload {
  measure: 'enqueue' | 'bulk' | 'hold' | 'drain' | 'live' | 'latency' | 'web' | 'start-up';
  jobs: number;
  callers?: number;
  slots?: number;
  payload?: '2KB' | '64KB' | '1MB';
  /** A zod schema checks each payload on both sides, and the logger is left at its default. */
  defaults?: boolean;
  /** Handlers take 1 to 50 ms at random. */
  slow?: boolean;
  /** Every job throws once, and comes back after 1 s, fixed or jittered. */
  failOnce?: 'fixed' | 'jitter';
  priorities?: boolean;
  queues?: number;
  /** Worker processes, apart from the one that measures. */
  workers?: number;
  /** The producer runs in a process of its own. */
  remote?: boolean;
  /** Jobs a second, for the measures that keep a steady pace. */
  rate?: number;
  /** The pace is half of what the slowest system of the case can keep up, which is measured first. */
  halfLoad?: boolean;
  /** Further jobs, held for days with a different time each. */
  held?: number;
  /** Jobs fall due in another order than they were enqueued in: over the next second, or at a millisecond each. */
  delayed?: 'for a second' | 'in the past';
  feature?:
    | 'unique'
    | 'debounce'
    | 'rateLimit'
    | 'key'
    | 'batch'
    | 'defer'
    | 'dead'
    | 'transaction'
    | 'msgpack'
    | 'telemetry';
  pattern?: 'queue' | 'fanout' | 'rpc';
}

/** Where the servers are, and a name and folder that are this run's alone. */
export interface Environment {
  dir: string;
  name: string;
  redisPort: number;
  amqpUrl: string;
  zmqPort: number;
  webPort: number;
}

export interface JobOptions {
  delay?: number;
  priority?: number;
}

/** A library behind the few calls that the measures need. */
export interface Client {
  enqueue(payload: Payload, options?: JobOptions): Promise<unknown>;
  enqueueMany(payloads: Payload[]): Promise<unknown>;
  work(handler: (payload: Payload) => Promise<void>): Promise<void>;
  countHeld?(): Promise<number | null>;
  close(): Promise<void>;
}

export type Open = (workload: Workload, place: Environment) => Promise<Client>;
