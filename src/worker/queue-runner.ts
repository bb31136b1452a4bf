import TinyQueue from 'tinyqueue';
import type { Consumer, Delivery, Subscription, Suspect } from '../contract/index.ts';
import type { Queue } from '../definitions/queue.ts';
import { inCleanContext } from '../util/clean-context.ts';
import { DeadlineTimer, monotonicClock } from '../util/clock.ts';
import { type ActiveJob, byPriority, membersOf } from './active-job.ts';
import { Completer } from './completer.ts';
import type { WorkerConfig } from './config.ts';
import { Executor } from './executor.ts';
import type { Handler } from './handler.ts';
import { Intake } from './intake.ts';
import { HandlerLimits } from './limits/handler-limits.ts';
import { KeyLock } from './limits/key-lock.ts';
import { Prefetch } from './prefetch.ts';
import { Runs } from './runs.ts';

/** How often a lane checks that the jobs it read ahead are getting their turn. */
const STALL_CHECK = 100;

type PauseReason = 'starting' | 'paused' | 'paused for all' | 'resting' | 'stopping';

/**
 * One queue in one worker. It takes deliveries from the backend, and decides when each one starts.
 * What a run's outcome means is the executor's business.
 */
export class QueueRunner implements Consumer {
  readonly queue: Queue;
  readonly exclusive: boolean;
  readonly ordered: boolean;
  readonly fixedWindow: number;
  subscription: Subscription | undefined;

  readonly #setup: WorkerConfig;
  readonly #settler: Completer;
  readonly #executor: Executor;
  readonly #intake: Intake;
  readonly #window: Prefetch;
  readonly #keys = new KeyLock();
  readonly #flows = new Map<Handler, HandlerLimits>();
  readonly #halts = new Set<PauseReason>(['starting']);
  readonly #runs = new Runs((task, duration) => this.#ended(task, duration));
  #ready = new TinyQueue<ActiveJob>([], byPriority);

  readonly #stallCheck = new DeadlineTimer(monotonicClock, () => this.#checkForStall());
  readonly #rest: DeadlineTimer;

  #arrivals = 0;
  #tasks = 0;
  #slotsInUse = 0;

  #startsSinceCheck = 0;
  #pumping = false;
  #onQuiet: (() => void) | undefined;

  constructor(setup: WorkerConfig, queue: Queue, handlers: readonly Handler[]) {
    this.queue = queue;
    const keyed = handlers.some((handler) => handler.key);
    this.exclusive = queue.exclusive ?? keyed;
    this.ordered = keyed || this.exclusive;
    this.#setup = setup;
    this.#settler = new Completer(setup.reporter, setup.clock, () => this.#changed());
    this.#executor = new Executor(setup, queue, handlers, this.#settler);
    this.#intake = new Intake(this.#executor, setup.guard, this.ordered, {
      admit: (task) => this.#admit(task),
      changed: () => this.#changed(),
    });
    this.#window = new Prefetch(queue, handlers);
    this.fixedWindow = this.#window.fixed;
    this.#rest = new DeadlineTimer(setup.steadyClock, () => this.resume('resting'));
    const hooks = {
      fixedWindow: !setup.backend.capabilities.followsWindow,
      ready: this.#enqueue,
      postpone: this.#postpone,
    };
    for (const handler of handlers)
      this.#flows.set(handler, new HandlerLimits(handler, handlers.length === 1, setup.steadyClock, hooks));
  }

  get window(): number {
    if (this.#halts.size > 0) return 0;
    let passable = this.#keys.waiting;
    for (const flow of this.#flows.values()) passable += flow.passable;
    return this.#window.size(passable);
  }

  get inHand(): number {
    // Settling takes no slot, but a backend that cannot store must not have ever more piled on it.
    return this.#tasks + this.#intake.count + Math.max(0, this.#settler.count - this.#window.room);
  }

  /** `busy` deliveries are being read, run or settled. `waiting` ones wait for a slot or a gate. */
  get load(): { busy: number; waiting: number } {
    const running = this.#slotsInUse + this.#runs.extraTasks;
    return { busy: running + this.#intake.count + this.#settler.count, waiting: this.#tasks - running };
  }

  deliver(deliveries: readonly Delivery[]): void {
    // Starting waits until all are in, so that the most urgent one goes first.
    this.#pumping = true;
    for (const delivery of deliveries) {
      this.#window.arrived(delivery.packet.body.length);
      inCleanContext(() => this.#intake.add(delivery));
      if (this.#halts.size > 0) this.#handBackUnread();
    }
    this.#pumping = false;
    this.pump();
    this.#changed();
  }

  setPaused(paused: boolean): void {
    if (paused === this.#halts.has('paused for all')) return;
    if (paused) this.halt('paused for all');
    else this.resume('paused for all');
  }

  revoke(): void {
    this.#intake.drain();
    for (const task of this.#takeWaiting()) this.#release(task);
  }

  report(error: Error): void {
    this.#setup.reporter.problem(`Queue ${this.queue.name}`, error);
  }

  /** Takes no more deliveries, and hands back those that have not started. */
  halt(reason: PauseReason): void {
    this.#halts.add(reason);
    this.subscription?.refresh();
    for (const task of this.#takeWaiting()) this.#handBack(task);
    this.#handBackUnread();
    this.#stallCheck.clear();
  }

  resume(reason: PauseReason): void {
    this.#halts.delete(reason);
    this.subscription?.refresh();
  }

  /** Resolves when nothing is running or being settled any more. */
  quiet(): Promise<void> {
    return new Promise((resolve) => {
      this.#onQuiet = resolve;
      this.#changed();
    });
  }

  /** Aborts and hands back what is still running, and clears every timer. */
  abandon(): void {
    for (const task of this.#runs.abandon()) {
      this.#handBack(task);
      this.#freeSlot();
    }
    this.#settler.giveUp();
    this.#rest.clear();
  }

  /** Starts what is ready while there are slots. */
  pump(): void {
    if (this.#pumping) return;
    this.#pumping = true;
    while (this.#ready.length > 0 && this.#slotsInUse < this.queue.concurrency && this.#setup.guard.open) {
      const task = this.#ready.pop() as ActiveJob;
      if (!task.batch && this.#executor.dropIfExpired(task)) {
        this.#release(task);
        this.#changed();
        continue;
      }
      if (!this.#flow(task).mayStart(task)) continue;
      this.#slotsInUse++;
      this.#setup.guard.enter();
      if (task.delivery.suspect) void this.#startSuspect(task, task.delivery.suspect);
      else this.#start(task);
    }
    this.#pumping = false;
    if (this.#ready.length > 0 && (this.#window.ahead > 0 || this.inHand > this.window))
      this.#stallCheck.fireWithin(STALL_CHECK);
  }

  #flow(task: ActiveJob): HandlerLimits {
    return this.#flows.get(task.handler) as HandlerLimits;
  }

  #admit(task: ActiveJob): void {
    task.arrival = this.#arrivals++;
    this.#tasks++;
    if (task.handler.batch) this.#window.batchTasks++;
    if (this.#halts.size > 0) {
      this.#handBack(task);
      return;
    }
    const flow = this.#flow(task);
    flow.arrived(task);
    if (this.#keys.acquire(task)) flow.add(task);
  }

  readonly #enqueue = (task: ActiveJob): void => {
    this.#ready.push(task);
    this.pump();
  };

  readonly #postpone = (task: ActiveJob, until: number): boolean => {
    this.#executor.postpone(task, Math.ceil(until - this.#setup.steadyClock.now()));
    this.#release(task);
    this.#changed();
    return true;
  };

  async #startSuspect(task: ActiveJob, suspect: Suspect): Promise<void> {
    // Its crashes were weighed when it was read, and have not grown since.
    const wanted = (): boolean => !this.#halts.has('stopping');
    await this.#setup.guard.admit(suspect, wanted);
    if (wanted()) return this.#start(task);
    this.#handBack(task);
    this.#freeSlot();
  }

  #start(task: ActiveJob): void {
    this.#runs.begin(task);
    this.#startsSinceCheck++;
    if (this.#ready.length > 0) this.#stallCheck.fireWithin(STALL_CHECK);
    this.#executor.run(task, this.#runs.end);
  }

  #ended(task: ActiveJob, duration: number): void {
    this.#window.ran(duration);
    if (task.batch) for (const member of task.batch) this.#settle(member, duration);
    else this.#settle(task, duration);
    this.#freeSlot();
  }

  #settle(task: ActiveJob, duration: number): void {
    this.#executor.settle(task, duration);
    if (task.outcome?.kind === 'defer' && task.outcome.pause) this.#restHandler(task, task.outcome.delay);
    this.#release(task);
  }

  #restHandler(task: ActiveJob, delay: number): void {
    if (this.#halts.has('stopping')) return;
    const { steadyClock, backend } = this.#setup;
    const until = this.#flow(task).rest(task, steadyClock.now() + delay + backend.capabilities.lateness);
    if (this.#flows.size > 1) return;
    // With no other handler to serve, the backlog can stay where it is.
    this.halt('resting');
    this.#rest.clear();
    this.#rest.fireBy(until);
  }

  /** Jobs that were read ahead on the promise of quick handlers go back if the handlers turn slow. */
  #checkForStall(): void {
    const stalled = this.#startsSinceCheck < this.#ready.length && this.#setup.guard.open;
    this.#startsSinceCheck = 0;
    if (this.#ready.length === 0) return;
    if (!stalled) {
      this.#stallCheck.fireWithin(STALL_CHECK);
      return;
    }
    this.#window.stalled();
    if (this.inHand <= this.window || !this.#setup.backend.capabilities.followsWindow) return;
    this.subscription?.refresh();
    const stays = (task: ActiveJob): boolean => task.key !== undefined || task.delivery.answer !== undefined;
    const ready = this.#ready.data.sort(byPriority);
    this.#ready = new TinyQueue(ready.filter(stays), byPriority);
    for (const task of ready) if (!stays(task)) this.#handBack(task);
  }

  /** Empties the gates and the ready heap, in order of arrival. */
  #takeWaiting(): ActiveJob[] {
    const gated = [this.#keys, ...this.#flows.values()].flatMap((gate) => gate.drain());
    const waiting = [...gated, ...this.#ready.data].flatMap(membersOf);
    this.#ready = new TinyQueue([], byPriority);
    for (const task of waiting) task.batch = undefined;
    return waiting.sort((a, b) => a.arrival - b.arrival);
  }

  #handBack(task: ActiveJob): void {
    for (const member of membersOf(task)) {
      member.delivery.handBack();
      this.#release(member);
    }
  }

  #handBackUnread(): void {
    for (const delivery of this.#intake.drain()) delivery.handBack();
  }

  #release(task: ActiveJob): void {
    this.#tasks--;
    if (task.handler.batch) this.#window.batchTasks--;
    const next = this.#keys.release(task);
    if (next) this.#flow(next).add(next);
  }

  #freeSlot(): void {
    this.#slotsInUse--;
    this.#setup.guard.leave();
    this.pump();
    this.#changed();
  }

  #changed(): void {
    this.subscription?.refresh();
    if (this.#onQuiet && this.#slotsInUse + this.#intake.count + this.#settler.count === 0) this.#onQuiet();
  }
}
