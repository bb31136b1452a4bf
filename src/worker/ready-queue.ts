import TinyQueue from 'tinyqueue';
import { Fifo } from '../util/fifo.ts';
import type { ActiveJob } from './active-job.ts';
import type { RunningWorker } from './config.ts';
import type { Handler } from './handler.ts';
import { HandlerLimits } from './limits/handler-limits.ts';
import { KeyLock } from './limits/key-lock.ts';
import { byFirstJob, type Run } from './run.ts';

/**
 * The jobs of one queue that wait in the worker, and the order in which they start. A job passes these in turn:
 *
 *   order of delivery ──▶ key ──▶ batch ──▶ isolation of suspects ──▶ ready heap ──▶ rate limit
 *
 * A job that gets an outcome while it waits is not searched for. It is skipped when its turn comes.
 */
export class ReadyQueue {
  readonly #worker: RunningWorker;
  readonly #onReady: () => void;
  /** Present if jobs have keys. It keeps a job whose decoding takes time ahead of those delivered after it. */
  readonly #inOrder: Fifo<ActiveJob> | undefined;
  readonly #keys = new KeyLock();
  readonly #limits = new Map<Handler | undefined, HandlerLimits>();
  readonly #waitingForIsolation = new Set<Run>();
  #heap = new TinyQueue<Run>([], byFirstJob);

  constructor(worker: RunningWorker, handlers: readonly Handler[], ordered: boolean, onReady: () => void) {
    this.#worker = worker;
    this.#onReady = onReady;
    this.#inOrder = ordered ? new Fifo() : undefined;
    const hooks = { formed: (run: Run) => this.#isolate(run), retry: (run: Run) => this.#push(run) };
    for (const handler of handlers)
      this.#limits.set(handler, new HandlerLimits(handler, handlers.length === 1, worker, hooks));
  }

  /** The runs that wait only for a slot, in no order. */
  get runs(): readonly Run[] {
    return this.#heap.data;
  }

  /** How many jobs wait for something other than a slot, while later ones could start. */
  get blockedCount(): number {
    let count = this.#keys.waiting;
    if (this.#waitingForIsolation.size > 0) for (const { jobs } of this.#waitingForIsolation) count += jobs.length;
    for (const limits of this.#limits.values()) count += limits.blockedCount;
    return count;
  }

  limitsOf({ handler }: ActiveJob | Run): HandlerLimits {
    return this.#limits.get(handler) as HandlerLimits;
  }

  delivered(job: ActiveJob): void {
    this.#inOrder?.push(job);
  }

  /** Takes a job that has been decoded. */
  add(job: ActiveJob): void {
    if (this.#inOrder) this.#admitInOrder(this.#inOrder);
    else this.#admit(job);
  }

  /** Gives the next run that may start, and counts it against its rate limit. */
  take(): Run | undefined {
    for (let run = this.#heap.pop(); run; run = this.#heap.pop()) {
      for (const job of run.jobs) job.dropIfExpired();
      if (run.isWanted && this.limitsOf(run).tryAcquire(run)) return run;
    }
    return undefined;
  }

  /** Passes on what a job had, once it has run or will not. */
  release(job: ActiveJob): void {
    const next = this.#keys.release(job);
    if (next) this.limitsOf(next).add(next);
    if (this.#inOrder) this.#admitInOrder(this.#inOrder);
    const { run } = job;
    if (!run || run.crashes === 0 || run.unreleased > 0) return;
    this.#waitingForIsolation.delete(run);
    this.#worker.crashGuard.lock.release('run', run);
  }

  closeBatches(): void {
    for (const limits of this.#limits.values()) limits.closeBatches();
  }

  /** Call this once every waiting job has got an outcome. It clears every timer. */
  clear(): void {
    this.#inOrder?.drain();
    this.#keys.clear();
    for (const limits of this.#limits.values()) limits.clear();
    this.#heap = new TinyQueue([], byFirstJob);
  }

  #admitInOrder(jobs: Fifo<ActiveJob>): void {
    for (let job = jobs.peek(); job && job.state !== 'decoding'; job = jobs.peek()) {
      jobs.shift();
      if (!job.outcome) this.#admit(job);
    }
  }

  #admit(job: ActiveJob): void {
    const limits = this.limitsOf(job);
    limits.arrived(job);
    if (this.#keys.acquire(job)) limits.add(job);
  }

  #isolate(run: Run): void {
    if (run.crashes === 0) {
      this.#push(run);
      return;
    }
    this.#waitingForIsolation.add(run);
    this.#worker.crashGuard.lock.acquire('run', run, run.crashes, () => {
      this.#waitingForIsolation.delete(run);
      this.#push(run);
    });
  }

  #push(run: Run): void {
    this.#heap.push(run);
    this.#onReady();
  }
}
