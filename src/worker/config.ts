import type { Backend } from '../contract/index.ts';
import type { Limits } from '../definitions/limits.ts';
import type { DeadLetter } from '../formats/dead-letter.ts';
import type { Clock } from '../util/clock.ts';
import type { Middleware } from './invoke.ts';
import type { IsolationLock } from './isolation-lock.ts';
import type { Reporter } from './reporter.ts';

/** What all the queues of one worker share. */
export interface WorkerConfig {
  readonly backend: Backend;
  /** For dates, such as due times and ticks. */
  readonly clock: Clock;
  /** For spans of time, such as rate limits. It does not move when the system's time is set. */
  readonly steadyClock: Clock;
  readonly limits: Limits;
  readonly middleware: readonly Middleware[];
  readonly onDeadLetter: ((dead: DeadLetter) => unknown) | undefined;
  readonly reporter: Reporter;
  readonly guard: IsolationLock;
}
