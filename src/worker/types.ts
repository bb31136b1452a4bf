import type { Backend } from '../backends/backend.ts';
import type { Definition, QueueRef } from '../definitions/definition.ts';
import type { Limits } from '../definitions/limits.ts';
import type { Queue } from '../definitions/queue.ts';
import type { Schedule } from '../definitions/schedule.ts';
import type { DeadLetter } from '../formats/dead-letter.ts';
import type { Duration } from '../util/options.ts';
import type { Listener, WorkerEvents } from './events.ts';
import type { Handler } from './handler.ts';
import type { Middleware } from './invoke.ts';
import type { Logger } from './logger.ts';

export interface WorkerOptions {
  backend: Backend;
  handlers: readonly Handler[];
  /** Any number of workers with the same schedule give one job per tick. */
  schedules?: readonly Schedule[];
  /** The first is the outermost. */
  middleware?: readonly Middleware[];
  /** Runs before the job is let go, so at least once. It gets ten seconds, and its failure changes nothing. */
  onDeadLetter?: (dead: DeadLetter) => unknown;
  /** How long `stop()` waits for running handlers. Default '25s', inside the 30 s that Kubernetes allows. */
  shutdownTimeout?: Duration;
  /**
   * How long a job waits for a newer worker if this one has no handler for it, or its schema refuses the payload.
   * That costs no attempt, and afterwards the job becomes a dead letter. Default '10m'. Make it longer than a deploy.
   */
  rolloutGrace?: Duration;
  /** Default: warnings and errors to the console. `false` for none. */
  logger?: Logger | false;
  /** What passes these becomes a dead letter without being decoded. Keep them in line with the producers'. */
  limits?: Partial<Limits>;
}

export type WorkerState = 'stopped' | 'starting' | 'running' | 'stopping';

export interface Worker {
  readonly backend: Backend;
  readonly queues: readonly Queue[];
  /** The jobs and messages that it handles. */
  readonly definitions: readonly Definition[];
  readonly schedules: readonly Schedule[];
  readonly state: WorkerState;
  /** `busy` jobs are running or being settled. `waiting` ones have been taken, and wait for a slot or a limit. */
  readonly load: { readonly busy: number; readonly waiting: number };

  /** Resolves once it is taking jobs, or rejects with what stands in the way. A stopped worker can start again. */
  start(): Promise<void>;
  /**
   * Stops taking jobs, hands back those that have not started, and waits for the running ones. At `shutdownTimeout`
   * it aborts their signals, gives them a second to end, and hands them back too. None of that costs an attempt. The backend stays open.
   */
  stop(): Promise<void>;
  /** Starts, and resolves when it has stopped: on SIGTERM, SIGINT or `stop()`. A second signal ends the process. */
  run(): Promise<void>;
  /** Stops this worker from starting jobs of one queue, or of all. Running jobs finish. */
  pause(queue?: QueueRef): void;
  resume(queue?: QueueRef): void;
  /** Returns a function that removes the listener. */
  on<Name extends keyof WorkerEvents>(name: Name, listener: Listener<Name>): () => void;
}
