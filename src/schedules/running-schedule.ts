import { createHash } from 'node:crypto';
import type { Backend } from '../backends/backend.ts';
import { unsupported } from '../backends/errors.ts';
import type { NewJob } from '../definitions/job-record.ts';
import type { Limits } from '../definitions/limits.ts';
import type { Schedule, ScheduleState } from '../definitions/schedule.ts';
import { encodePayload } from '../formats/payload.ts';
import { createJob, resolveOptions } from '../producer/options.ts';
import type { Body } from '../util/body.ts';
import type { Clock } from '../util/clock.ts';
import { errorMessage, HoldfastError } from '../util/errors.ts';
import { timePrefix } from '../util/ids.ts';
import { decide, hasExpression, LEASE_MS } from './next-tick.ts';

/** What schedules need from their worker. */
export interface ScheduleSetup {
  readonly backend: Backend;
  readonly clock: Clock;
  readonly steadyClock: Clock;
  readonly limits: Limits;
  readonly events: { problem(what: string, cause: unknown): void };
}

type Change = { state: ScheduleState; job?: NewJob | undefined } | undefined;

/** A UUID that follows from the schedule and the time, and sorts among the ids of other jobs by that time. */
function tickId({ definition, name }: Schedule, time: number): string {
  const hex = createHash('sha256').update(`${definition.queue.name}\n${name}\n${time}`).digest('hex');
  return `${timePrefix(time)}-8${hex.slice(0, 3)}-a${hex.slice(3, 6)}-${hex.slice(6, 18)}`;
}

/**
 * One schedule in one worker. No worker is in charge: at each tick all of them try to move the stored state on,
 * which the backend does atomically with storing the job. One succeeds, and the rest find it moved.
 */
export class RunningSchedule {
  readonly schedule: Schedule;
  /** The tick that this worker waits for. */
  tick = Infinity;
  /** Nothing was stored for it when this worker started. */
  isNew = false;
  /** This worker changed its expression, and keeps a lease on it so that older workers leave it alone. */
  hasLease = false;
  readonly #setup: ScheduleSetup;
  readonly #handled: boolean;
  #payload: Body = '';
  #startedAt = 0;
  #seenNext: number | undefined;

  /** `handled` tells whether this worker also takes jobs from the schedule's queue. */
  constructor(setup: ScheduleSetup, schedule: Schedule, handled: boolean) {
    this.#setup = setup;
    this.schedule = schedule;
    this.#handled = handled;
  }

  async start(): Promise<void> {
    const { name, definition, payload } = this.schedule;
    try {
      this.#payload = await encodePayload(payload, definition.schema, definition.codec, this.#setup.limits);
    } catch (cause) {
      throw new HoldfastError('invalid-payload', `The schedule ${name} cannot enqueue: ${errorMessage(cause)}`, {
        cause,
      });
    }
    this.#startedAt = this.#setup.clock.now();
    await this.#update(undefined, true);
  }

  /** Enqueues the job for `tick`, unless another worker has, and moves `tick` on. */
  enqueueTick(): Promise<void> {
    return this.#update(this.tick);
  }

  /** Stores this schedule's state again if another worker has deleted it, or has changed it and gone away. */
  restore(): Promise<void> {
    return this.#update(undefined);
  }

  /** Renews the lease, or with `false` gives it up. */
  keepLease(keep: boolean): Promise<void> {
    return this.#change((stored) => {
      this.hasLease = keep && stored !== undefined && hasExpression(stored, this.schedule);
      if (!stored || !hasExpression(stored, this.schedule)) return undefined;
      return { state: { ...stored, leaseUntil: keep ? this.#setup.clock.now() + LEASE_MS : undefined } };
    });
  }

  async #update(tick: number | undefined, starting = false): Promise<void> {
    const { clock, limits } = this.#setup;
    const { schedule } = this;
    const { name, definition, cron, timezone } = schedule;
    const movesOn = starting || tick !== undefined;
    let nextTick = Infinity;
    let seenNext: number | undefined;
    await this.#change((stored) => {
      const now = clock.now();
      const view = { now, tick, starting, startedAt: this.#startedAt, seenNext: this.#seenNext };
      const decision = decide(schedule, stored, view);
      seenNext = decision?.next ?? stored?.next ?? undefined;
      if (movesOn) nextTick = decision?.next ?? schedule.nextAfter(now);
      // Every worker of a rollout keeps the lease, since the first of them may be the first to stop.
      if (starting)
        this.hasLease = stored !== undefined && (!hasExpression(stored, schedule) || (stored.leaseUntil ?? 0) > now);
      if (!decision) return undefined;

      const { next, enqueue } = decision;
      if (starting) this.isNew = stored === undefined;
      const leaseUntil = this.hasLease ? now + LEASE_MS : stored?.leaseUntil;
      const last = enqueue ?? stored?.last;
      const state = { name, job: definition.name, cron, timezone, next, last, handled: this.#handled, leaseUntil };
      if (enqueue === undefined) return { state };
      const settings = resolveOptions(definition, {}, limits, now);
      return { state, job: createJob(definition, this.#payload, settings, tickId(schedule, enqueue)) };
    });
    if (movesOn) this.tick = nextTick;
    this.#seenNext = seenNext;
  }

  async #change(change: (stored: ScheduleState | undefined) => Change): Promise<void> {
    const { backend } = this.#setup;
    if (!backend.schedules)
      throw unsupported(backend, 'run schedules, because its workers share nothing to agree on a tick');
    await backend.schedules.advance(this.schedule.definition.queue, this.schedule.name, (text) => {
      const changed = change(text === undefined ? undefined : JSON.parse(text));
      return changed && { state: JSON.stringify(changed.state), job: changed.job };
    });
  }
}
