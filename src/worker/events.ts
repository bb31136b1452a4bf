import type { DeadLetter } from '../formats/dead-letter.ts';

export interface JobEvent {
  readonly id: string;
  readonly name: string;
  readonly queue: string;
  readonly attempt: number;
  readonly payload: unknown;
}

export interface RunEvent extends JobEvent {
  /** How long the handler ran, in milliseconds. */
  readonly duration: number;
}

/** An event that tells how a run ended is emitted once the backend has stored that. Times are in milliseconds. */
export interface WorkerEvents {
  /** `waited` is the time since the job was due. */
  started: JobEvent & { readonly waited: number };
  done: RunEvent;
  retried: RunEvent & { readonly reason: string; readonly error: unknown; readonly delay: number };
  deferred: RunEvent & { readonly reason: string; readonly delay: number };
  /** By `ctx.drop`, by `messageTtl`, or a request that was answered with an error. `duration` is 0 if it never ran. */
  dropped: RunEvent & { readonly reason: string };
  /** `duration` is 0 if it never ran. */
  dead: DeadLetter & { readonly duration: number };
  /** A fault that the worker or its backend is recovering from by itself, such as a lost connection. */
  problem: Error;
}

export type Listener<Name extends keyof WorkerEvents> = (event: WorkerEvents[Name]) => unknown;
