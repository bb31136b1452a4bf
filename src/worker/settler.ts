import { setMaxListeners } from 'node:events';
import type { Delivery, Outgoing } from '../contract/index.ts';
import { pending } from '../support/async.ts';
import { Alarm, type Clock, monotonicClock } from '../support/clock.ts';
import { codeOf, HoldfastError } from '../support/errors.ts';
import { type Destination, markFor } from './forwarding.ts';
import type { Reporter } from './reporter.ts';

const STORE_AGAIN_AFTER = 500;
const FORWARD_AGAIN_AFTER = 5000;

/** Sees successors through to durability, however long the backend takes. None of this holds a slot. */
export class Settler {
  /** How many settlements are under way. */
  count = 0;
  readonly #reporter: Reporter;
  readonly #clock: Clock;
  readonly #changed: () => void;
  readonly #alarm = new Alarm(monotonicClock, () => this.#tryAgain());
  #nextTry = pending();
  readonly #givingUp = new AbortController();

  constructor(reporter: Reporter, clock: Clock, changed: () => void) {
    this.#reporter = reporter;
    this.#clock = clock;
    this.#changed = changed;
    setMaxListeners(0, this.givenUp);
  }

  get givenUp(): AbortSignal {
    return this.#givingUp.signal;
  }

  track(settlement: Promise<unknown>): void {
    this.count++;
    settlement.then(this.#untrack, (error: unknown) => {
      this.#reporter.problem('A job could not be settled', error);
      this.#untrack();
    });
  }

  /** Resolves with whether the successor was stored. If not, the original has been handed back. */
  async replace(delivery: Delivery, successor: Outgoing): Promise<boolean> {
    for (;;) {
      try {
        await delivery.replace(successor);
        return true;
      } catch (error) {
        this.#reporter.problem('A copy or dead letter could not be stored, so its original is kept', error);
        if (this.givenUp.aborted || codeOf(error) === 'closed') break;
        this.#alarm.after(STORE_AGAIN_AFTER);
        await this.#nextTry.promise;
      }
    }
    delivery.handBack();
    return false;
  }

  /** Sends a packet on and then lets the delivery go. While the destination is down, the packet is held here. */
  async forward(delivery: Delivery, packet: Outgoing, destination: Destination): Promise<boolean> {
    const { backend, queue } = destination;
    const name = queue.format === 'message' ? queue.name : packet.name;
    try {
      const priority = Math.min(packet.priority, queue.maxPriority);
      await backend.publish(queue, [{ ...packet, name, priority, dueAt: backend.clock?.now() ?? Date.now() }]);
    } catch (error) {
      this.#reporter.problem(`Nothing can be forwarded to ${queue.name} on ${backend.address} for now`, error);
      return this.replace(
        delivery,
        markFor(destination, { ...packet, dueAt: this.#clock.now() + FORWARD_AGAIN_AFTER }),
      );
    }
    delivery.finish();
    return true;
  }

  /** Makes the next failure final. */
  giveUp(): void {
    this.#givingUp.abort(new HoldfastError('closed', 'the worker has stopped'));
    this.#alarm.clear();
    this.#tryAgain();
  }

  #tryAgain(): void {
    this.#nextTry.resolve();
    this.#nextTry = pending();
  }

  readonly #untrack = (): void => {
    this.count--;
    this.#changed();
  };
}
