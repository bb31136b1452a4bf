import type { Backend } from '../contract/index.ts';
import type { Limits } from '../definitions/limits.ts';
import type { DeadLetter } from '../formats/dead-letter.ts';
import type { Clock } from '../support/clock.ts';
import type { CrashGuard } from './crash-guard.ts';
import type { Middleware } from './invoke.ts';
import type { Reporter } from './reporter.ts';

/** What all the queues of one worker share. */
export interface Setup {
  readonly backend: Backend;
  /** For dates, such as due times and ticks. */
  readonly clock: Clock;
  /** For spans of time, such as rate limits. It does not move when the system's time is set. */
  readonly steadyClock: Clock;
  readonly limits: Limits;
  readonly middleware: readonly Middleware[];
  readonly onDeadLetter: ((dead: DeadLetter) => unknown) | undefined;
  readonly reporter: Reporter;
  readonly guard: CrashGuard;
}
