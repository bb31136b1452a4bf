import { createHash } from 'node:crypto';
import { type Body, type CursorStep, unsupported } from '../contract/index.ts';
import type { Schedule, ScheduleState } from '../definitions/schedule.ts';
import { encodePayload } from '../formats/payload.ts';
import { createPacket, readTerms } from '../producer/draft.ts';
import { Alarm } from '../support/clock.ts';
import { HoldfastError, reasonOf } from '../support/errors.ts';
import type { Setup } from './setup.ts';

/** A tick that a running worker is later for than this counts as missed, as after a suspend or an outage. */
const MISSED_AFTER = 60_000;

/** A worker that starts just after a tick has not missed it: the others may be about to take it. */
const JUST_AFTER = 1000;
const TRY_AGAIN_AFTER = 500;

/** A UUID that follows from the schedule and the time. Version 8 is the one set aside for such uses. */
function tickId({ definition, name }: Schedule, time: number): string {
  const hex = createHash('sha256').update(`${definition.queue.name}\n${name}\n${time}`).digest('hex');
  return `${hex.slice(0, 8)}-${hex.slice(8, 12)}-8${hex.slice(13, 16)}-a${hex.slice(17, 20)}-${hex.slice(20, 32)}`;
}

/**
 * Runs one schedule in one worker. No worker is in charge: at each tick all of them try to move the schedule's
 * cursor, which the backend does atomically with storing the job. One succeeds, and the rest find it moved.
 */
export class Ticker {
  readonly #setup: Setup;
  readonly #schedule: Schedule;
  readonly #alarm: Alarm;
  #payload: Body = '';
  #startedAt = 0;
  #stopped = false;

  constructor(setup: Setup, schedule: Schedule) {
    this.#setup = setup;
    this.#schedule = schedule;
    this.#alarm = new Alarm(setup.clock, () => {
      this.#tick().catch((error: unknown) => {
        if (this.#stopped) return;
        setup.reporter.problem(`The schedule ${schedule.name} could not enqueue, and will try again`, error);
        this.#alarm.by(setup.clock.now() + TRY_AGAIN_AFTER);
      });
    });
  }

  async start(): Promise<void> {
    const { name, definition, payload } = this.#schedule;
    try {
      this.#payload = await encodePayload(payload, definition.schema, definition.codec, this.#setup.limits);
    } catch (cause) {
      throw new HoldfastError('invalid-payload', `The schedule ${name} cannot enqueue: ${reasonOf(cause)}`, { cause });
    }
    this.#startedAt = this.#setup.clock.now();
    await this.#tick(true);
  }

  stop(): void {
    this.#stopped = true;
    this.#alarm.clear();
  }

  async #tick(starting = false): Promise<void> {
    const { backend, clock, limits } = this.#setup;
    const { name, definition, cron, timezone, catchUp, nextAfter } = this.#schedule;
    if (!backend.advance)
      throw unsupported(backend, 'run schedules, because its workers share nothing to agree on a tick');
    let next = Infinity;

    const step: CursorStep = (stored) => {
      const now = clock.now();
      const state: ScheduleState | undefined = stored === undefined ? undefined : JSON.parse(stored);
      const due = state?.cron === cron && state.timezone === timezone ? (state.next ?? Infinity) : undefined;
      next = due ?? nextAfter(now);
      const moveTo = (time: number): string =>
        JSON.stringify({ name, job: definition.name, cron, timezone, next: time });
      // In a rolling change the newest worker's expression stands, for as long as someone keeps it moving.
      const superseded = due === undefined && state && !starting && state.next > now - MISSED_AFTER;
      if (due === undefined) return superseded ? undefined : { state: moveTo(next) };
      if (due > now) return undefined;
      // All the missed ticks give one job at most, which takes the id of the first.
      const missed = due < Math.max(this.#startedAt - JUST_AFTER, now - MISSED_AFTER);
      next = nextAfter(missed ? now : due);
      if (missed && !catchUp) return { state: moveTo(next) };
      const packet = createPacket(
        definition,
        this.#payload,
        readTerms(definition, {}, limits, now),
        tickId(this.#schedule, due),
      );
      return { state: moveTo(next), packet };
    };

    await backend.advance(definition.queue, name, step);
    if (!this.#stopped) this.#alarm.by(next);
  }
}
