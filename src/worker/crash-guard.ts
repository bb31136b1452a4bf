// Finds the job that kills its process, without blaming or holding up the others.
//
// A crash makes a suspect of every job that the dead worker held. Most crashes are no job's doing, so suspects still
// run together at first. But a suspect's count is raised in the backend before the application's code sees it, and set
// back afterwards, so it stays raised only if the process dies meanwhile. The higher the count, the fewer suspects
// run at once. The last crash of a job happens with no other suspect beside it, so its neighbours never reach the limit.
import type { ActiveJob } from './active-job.ts';
import { findHandler } from './decode.ts';
import { IsolationLock, MAX_CRASHES, maxSuspectsAtOnce } from './isolation-lock.ts';
import { HAND_BACK } from './next-state.ts';

export class CrashGuard {
  readonly lock: IsolationLock = new IsolationLock();

  /** Calls `decodeJob`. A codec, a schema or a `key` function can kill the process too, so that is guarded like a run. */
  decode(job: ActiveJob, decodeJob: (job: ActiveJob) => Promise<void> | undefined): Promise<void> | undefined {
    if (job.crashes === 0) return decodeJob(job);
    job.handler = findHandler(job);
    if (job.crashes >= MAX_CRASHES) {
      const reason = `its worker died ${MAX_CRASHES} times while running it, the last time with no other suspect`;
      job.setOutcome({ kind: 'fail', cause: 'crashed', reason, error: undefined });
      return undefined;
    }
    if (job.crashes > 1) job.worker.events.isolated(job, maxSuspectsAtOnce(job.crashes));
    const { definition, key, retryFor, rateLimit } = job.handler ?? {};
    const runsOwnCode = definition?.schema ?? definition?.codec ?? key ?? retryFor ?? rateLimit?.key;
    return runsOwnCode ? this.#decodeCounted(job, decodeJob) : decodeJob(job);
  }

  /** Raises a suspect's count. Storing the job's next state sets it back. */
  async countRun(job: ActiveJob): Promise<void> {
    if (job.worker.stopping.aborted) return job.setOutcome(HAND_BACK);
    job.hasRaisedCrashCount = true;
    await job.waitFor(job.worker.completer.update(job).then((isClaimed) => isClaimed || job.setOutcome(HAND_BACK)));
  }

  /** This is also called as a stop begins. The platform may kill a worker that is slow to stop, which is no job's crash. */
  async undoCount(job: ActiveJob): Promise<void> {
    if (!job.hasRaisedCrashCount) return;
    job.hasRaisedCrashCount = false;
    await job.worker.completer.update(job);
  }

  async #decodeCounted(job: ActiveJob, decodeJob: (job: ActiveJob) => Promise<void> | undefined): Promise<void> {
    const granted = job.suspend();
    this.lock.acquire('decode', job, job.crashes, () => job.wake());
    await granted;
    if (!job.outcome) await this.countRun(job);
    if (!job.outcome) await decodeJob(job);
    if (!job.outcome) await job.waitFor(this.undoCount(job));
    this.lock.release('decode', job);
  }
}
