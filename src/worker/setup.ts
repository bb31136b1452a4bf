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
  readonly clock: Clock;
  readonly limits: Limits;
  readonly middleware: readonly Middleware[];
  readonly onDeadLetter: ((dead: DeadLetter) => unknown) | undefined;
  readonly reporter: Reporter;
  readonly guard: CrashGuard;
}
