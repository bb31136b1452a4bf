import { performance } from 'node:perf_hooks';
import type { ConsumedQueue, Delivery, Subscription } from '../backends/backend.ts';
import type { Queue } from '../definitions/queue.ts';
import { type Resolvers, withResolvers } from '../util/async.ts';
import { inCleanContext } from '../util/clean-context.ts';
import { DeadlineTimer, monotonicClock } from '../util/clock.ts';
import { TransientSet } from '../util/transient-set.ts';
import { ActiveJob, type HandledQueue } from './active-job.ts';
import type { RunningWorker } from './config.ts';
import { Deadlines } from './deadlines.ts';
import type { Handler } from './handler.ts';
import { HAND_BACK } from './next-state.ts';
import { Prefetch } from './prefetch.ts';
import { processJob } from './process-job.ts';
import { ReadyQueue } from './ready-queue.ts';

/** How often the runner checks that the jobs it has read ahead are getting their turn. */
const STALL_CHECK_MS = 100;

type PauseReason = 'starting' | 'worker' | 'admin' | 'cooldown' | 'stopping';

/** One queue in one worker: its slots, its prefetch and its pauses. `processJob` takes each of its jobs through. */
export class QueueRunner implements ConsumedQueue, HandledQueue {
  readonly queue: Queue;
  readonly handlers: ReadonlyMap<string, Handler>;
  readonly concurrency: number;
  readonly exclusive: boolean;
  readonly ordered: boolean;

  readonly #worker: RunningWorker;
  /** Every job that the runner holds, in order of delivery. */
  readonly #jobs = new TransientSet<ActiveJob>();
  readonly #ready: ReadyQueue;
  readonly #prefetch: Prefetch;
  readonly #deadlines: Deadlines;
  readonly #pauses = new Set<PauseReason>(['starting']);
  /** Jobs with keys that are being handed back. No later job may start until they are in the backend again. */
  readonly #returning = new Set<ActiveJob>();
  readonly #stallTimer = new DeadlineTimer(monotonicClock, () => this.#checkForStall());
  readonly #cooldownTimer: DeadlineTimer;
  #subscription: Subscription | undefined;
  #idle: Resolvers<void> | undefined;
  #arrivals = 0;
  #slotsInUse = 0;
  #forwarding = 0;
  #startsSinceCheck = 0;
  #isStartingJobs = false;

  constructor(worker: RunningWorker, queue: Queue, handlers: readonly Handler[]) {
    const hasKeys = handlers.some((handler) => handler.key);
    this.queue = queue;
    this.handlers = new Map(handlers.map((handler) => [handler.definition.name, handler]));
    this.concurrency = queue.concurrency;
    this.exclusive = queue.exclusive ?? hasKeys;
    this.ordered = hasKeys || this.exclusive;
    this.#worker = worker;
    this.#ready = new ReadyQueue(worker, handlers, this.ordered, () => this.#startReadyJobs());
    this.#prefetch = new Prefetch(queue, handlers, {
      fixed: worker.backend.traits.fixedPrefetch,
      ordered: this.ordered,
    });
    this.#deadlines = new Deadlines(
      this.#jobs,
      () => this.#subscription?.claimTimeout,
      () => this.#renewClaims(),
    );
    this.#cooldownTimer = new DeadlineTimer(worker.steadyClock, () => this.resume('cooldown'));
  }

  /** `waiting` jobs wait for a slot, a key or a limit. `busy` ones are being decoded, run or stored. */
  get load(): { busy: number; waiting: number } {
    let waiting = 0;
    for (const job of this.#jobs) if (job.state === 'waiting' && !job.outcome) waiting++;
    return { busy: this.#jobs.size - waiting, waiting };
  }

  // What the backend and the worker call.

  attach(subscription: Subscription): void {
    this.#subscription = subscription;
  }

  receive(deliveries: readonly Delivery[]): void {
    const now = performance.now();
    // No job starts until all are in, so that the one with the highest priority goes first.
    this.#isStartingJobs = true;
    inCleanContext(() => {
      for (const delivery of deliveries) {
        const job = new ActiveJob(this.#worker, this, delivery, this.#arrivals++, now);
        this.#jobs.add(job);
        this.#ready.delivered(job);
        this.#prefetch.arrived(delivery.job.body.length);
        if (this.#isPaused) this.#handBack(job);
        void processJob(job, this);
      }
    });
    this.#isStartingJobs = false;
    this.#deadlines.delivered(now);
    this.#startReadyJobs();
    this.#updatePrefetch();
  }

  /** A running handler keeps its slot and its key until it ends, so that the job's next delivery cannot overlap it. */
  abortLost(deliveries: ReadonlySet<Delivery>, reason: Error): void {
    for (const job of this.#jobs) if (deliveries.has(job.delivery)) job.giveUp(reason);
  }

  /** Takes no more deliveries, and hands back those that have not started. */
  pause(reason: PauseReason): void {
    if (this.#pauses.has(reason)) return;
    this.#pauses.add(reason);
    for (const job of this.#jobs) if (job.state === 'starting') this.#handBack(job);
    this.#handBackWaiting();
  }

  resume(reason: PauseReason): void {
    if (this.#pauses.delete(reason)) this.#updatePrefetch();
  }

  beginStop(): void {
    this.pause('stopping');
    for (const job of this.#jobs) void this.#worker.crashGuard.undoCount(job);
  }

  /** Resolves when the runner holds no job any more. */
  whenIdle(): Promise<void> {
    this.#idle ??= withResolvers();
    if (this.#jobs.size === 0) this.#idle.resolve();
    return this.#idle.promise;
  }

  /** Aborts the signals of the running handlers. Their jobs are handed back as they end. */
  abortRunning(reason: Error): void {
    for (const job of this.#jobs) job.giveUp(reason);
  }

  /** Stops waiting for the handlers that still run, and clears every timer. */
  close(): void {
    for (const job of this.#jobs) job.wake();
    this.#deadlines.clear();
    this.#cooldownTimer.clear();
  }

  // What `processJob` calls, in this order.

  /** Resolves when the job has a slot, or has got an outcome in place of one. */
  waitForSlot(job: ActiveJob): Promise<void> {
    const turn = job.suspend();
    job.state = 'waiting';
    if (job.handler?.batch) this.#prefetch.batchJobs++;
    this.#ready.add(job);
    this.#updatePrefetch();
    return turn;
  }

  start(job: ActiveJob): void {
    job.state = 'running';
    job.startedAt = performance.now();
    this.#deadlines.started(job);
  }

  /** Frees the job's slot and key. Storing its next state needs neither. */
  release(job: ActiveJob): void {
    const { run, outcome, state } = job;
    job.state = 'completing';
    if (state === 'running') {
      job.duration = performance.now() - job.startedAt;
      this.#prefetch.ran(job.duration);
    }
    if (state !== 'decoding' && job.handler?.batch) this.#prefetch.batchJobs--;
    job.hasRaisedCrashCount = false;
    if (outcome?.kind === 'defer' && outcome.pause) this.#coolDown(job, outcome.delay);
    run?.batch?.leave(job);
    if (run && --run.unreleased === 0 && run.hasSlot) this.#slotsInUse--;
    this.#ready.release(job);
    this.#startReadyJobs();
    this.#updatePrefetch();
  }

  /** Reads past a job while it waits for a hook or for another backend, which may be slow. */
  async whileForwarding<T>(work: Promise<T>): Promise<T> {
    this.#forwarding++;
    this.#updatePrefetch();
    const result = await work;
    this.#forwarding--;
    this.#updatePrefetch();
    return result;
  }

  forget(job: ActiveJob): void {
    this.#jobs.delete(job);
    if (this.#returning.size > 0 && this.#returning.delete(job)) this.#updatePrefetch();
    if (this.#jobs.size === 0) this.#idle?.resolve();
  }

  #startReadyJobs(): void {
    if (this.#isStartingJobs) return;
    this.#isStartingJobs = true;
    while (this.#slotsInUse < this.concurrency) {
      const run = this.#ready.take();
      if (!run) break;
      run.hasSlot = true;
      this.#slotsInUse++;
      this.#startsSinceCheck++;
      for (const job of run.jobs) {
        if (job.state === 'waiting') job.state = 'starting';
        job.wake();
      }
    }
    this.#isStartingJobs = false;
    if (this.#ready.runs.length > 0) this.#stallTimer.fireWithin(STALL_CHECK_MS);
  }

  get #isPaused(): boolean {
    return this.#pauses.size + this.#returning.size > 0;
  }

  #wantedPrefetch(): number {
    return this.#isPaused ? 0 : this.#prefetch.count(this.#ready.blockedCount + this.#forwarding);
  }

  #updatePrefetch(): void {
    if (!this.#isStartingJobs) this.#subscription?.setPrefetch(this.queue.name, this.#wantedPrefetch());
  }

  #handBack(job: ActiveJob): void {
    if (this.ordered && !job.outcome) this.#returning.add(job);
    job.interrupt(HAND_BACK);
  }

  #handBackWaiting(): void {
    for (const job of this.#jobs) if (job.state === 'decoding' || job.state === 'waiting') this.#handBack(job);
    this.#updatePrefetch();
    this.#ready.clear();
    this.#stallTimer.clear();
  }

  /** The waiting jobs are delivered again in the same order, and each has the backend's whole claim timeout anew. */
  #renewClaims(): void {
    this.#ready.closeBatches();
    this.#handBackWaiting();
  }

  #coolDown(job: ActiveJob, delay: number): void {
    if (this.#pauses.has('stopping')) return;
    const until = this.#ready.limitsOf(job).coolDown(job, delay);
    if (this.handlers.size > 1) return;
    // With no other handler to serve, the backlog can stay where it is.
    this.pause('cooldown');
    this.#cooldownTimer.clear();
    this.#cooldownTimer.fireBy(until);
  }

  /** Jobs that were read ahead because the handlers were quick go back to the backend if the handlers turn slow. */
  #checkForStall(): void {
    const { runs } = this.#ready;
    const isStalled = this.#startsSinceCheck < runs.length;
    this.#startsSinceCheck = 0;
    if (!isStalled) {
      this.#startReadyJobs();
      return;
    }
    this.#prefetch.stalled();
    this.#updatePrefetch();
    if (this.#worker.backend.traits.fixedPrefetch || this.#jobs.size <= this.#wantedPrefetch()) return;
    // A job would lose its place behind its key, a request its reply, and a suspect its count of crashes.
    const mustStay = (job: ActiveJob): boolean =>
      job.key !== undefined || job.delivery.reply !== undefined || job.crashes > 0;
    const movable = runs.filter((run) => !run.jobs.some(mustStay)).flatMap((run) => run.jobs);
    for (const job of movable.sort((a, b) => a.arrival - b.arrival)) job.interrupt(HAND_BACK);
  }
}
