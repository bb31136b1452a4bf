import { createHash } from 'node:crypto';
import { type Backend, type Body, type Outgoing, unsupported } from '../contract/index.ts';
import type { Limits } from '../definitions/limits.ts';
import type { Schedule, ScheduleState } from '../definitions/schedule.ts';
import { encodePayload } from '../formats/payload.ts';
import { createPacket, resolveOptions } from '../producer/options.ts';
import type { Clock } from '../util/clock.ts';
import { errorMessage, HoldfastError } from '../util/errors.ts';
import { decide, hasExpression, LEASE_MS } from './next-tick.ts';

/** What schedules need from their worker. */
export interface ScheduleSetup {
  readonly backend: Backend;
  readonly clock: Clock;
  readonly steadyClock: Clock;
  readonly limits: Limits;
  readonly reporter: { problem(what: string, cause: unknown): void };
}

type Change = { state: ScheduleState; packet?: Outgoing | undefined } | undefined;

/** A UUID that follows from the schedule and the time. Version 8 is the one set aside for such uses. */
function tickId({ definition, name }: Schedule, time: number): string {
  const hex = createHash('sha256').update(`${definition.queue.name}\n${name}\n${time}`).digest('hex');
  return `${hex.slice(0, 8)}-${hex.slice(8, 12)}-8${hex.slice(13, 16)}-a${hex.slice(17, 20)}-${hex.slice(20, 32)}`;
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
      return { state, packet: createPacket(definition, this.#payload, settings, tickId(schedule, enqueue)) };
    });
    if (movesOn) this.tick = nextTick;
    this.#seenNext = seenNext;
  }

  async #change(change: (stored: ScheduleState | undefined) => Change): Promise<void> {
    const { backend } = this.#setup;
    if (!backend.advance)
      throw unsupported(backend, 'run schedules, because its workers share nothing to agree on a tick');
    await backend.advance(this.schedule.definition.queue, this.schedule.name, (text) => {
      const changed = change(text === undefined ? undefined : JSON.parse(text));
      return changed && { state: JSON.stringify(changed.state), packet: changed.packet };
    });
  }
}
