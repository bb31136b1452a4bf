import type { Backend } from '../backends/backend.ts';
import type { Limits } from '../definitions/limits.ts';
import type { DeadLetter } from '../formats/dead-letter.ts';
import type { Clock } from '../util/clock.ts';
import type { Completer } from './completer.ts';
import type { CrashGuard } from './crash-guard.ts';
import type { EventEmitter } from './event-emitter.ts';
import type { Middleware } from './invoke.ts';

/** A worker's options, with their defaults. Durations are in milliseconds. */
export interface WorkerConfig {
  readonly backend: Backend;
  /** For dates, such as due times and ticks. */
  readonly clock: Clock;
  /** For spans of time, such as rate limits. It does not move when the system's time is set. */
  readonly steadyClock: Clock;
  readonly limits: Limits;
  readonly middleware: readonly Middleware[];
  readonly onDeadLetter: ((dead: DeadLetter) => unknown) | undefined;
  readonly shutdownTimeout: number;
  readonly rolloutGrace: number;
  readonly events: EventEmitter;
}

/** What all the queues of a worker share, from one `start()` to the next `stop()`. */
export interface RunningWorker extends WorkerConfig {
  readonly completer: Completer;
  readonly crashGuard: CrashGuard;
  /** Aborts when `stop()` begins. */
  readonly stopping: AbortSignal;
  /** Aborts when the time for stopping is up, and nothing more is waited for. */
  readonly shutdownSignal: AbortSignal;
}
