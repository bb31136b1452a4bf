import { setMaxListeners } from 'node:events';
import type { Delivery, Outgoing } from '../contract/index.ts';
import { withResolvers } from '../util/async.ts';
import { type Clock, DeadlineTimer, monotonicClock } from '../util/clock.ts';
import { codeOf, HoldfastError } from '../util/errors.ts';
import { addressedTo, type Destination, withDestination } from './forwarding.ts';
import type { Reporter } from './reporter.ts';

const STORE_AGAIN_AFTER = 500;
const FORWARD_AGAIN_AFTER = 5000;

/** Trying again would give the same error, because it is the packet itself that the backend cannot take. */
function isPermanent(error: unknown): boolean {
  return ['limit', 'invalid-option', 'unsupported'].includes(codeOf(error) as string);
}

/** Sees successors through to durability, however long the backend takes. None of this holds a slot. */
export class Completer {
  /** How many settlements are under way. */
  count = 0;
  readonly #reporter: Reporter;
  readonly #clock: Clock;
  readonly #changed: () => void;
  readonly #alarm = new DeadlineTimer(monotonicClock, () => this.#tryAgain());
  #nextTry = withResolvers();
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

  /**
   * Resolves with whether the successor was stored. If the backend can never take it, `refused` gets the delivery.
   * After any other failure it is tried again until the worker stops, and then the original is handed back.
   */
  async replace(delivery: Delivery, successor: Outgoing, refused?: (refusal: unknown) => void): Promise<boolean> {
    for (;;) {
      try {
        await delivery.replace(successor);
        return true;
      } catch (error) {
        if (refused && isPermanent(error)) {
          refused(error);
          return false;
        }
        this.#reporter.problem('A copy or dead letter could not be stored, so its original is kept', error);
        if (this.givenUp.aborted || codeOf(error) === 'closed') break;
        this.#alarm.fireWithin(STORE_AGAIN_AFTER);
        await this.#nextTry.promise;
      }
    }
    delivery.handBack();
    return false;
  }

  /**
   * Sends a packet on and then lets the delivery go. While the destination is down, the packet is held here.
   * If the destination can never take it, `refused` gets the delivery, and resolves with true if it has stored it.
   */
  async forward(
    delivery: Delivery,
    packet: Outgoing,
    destination: Destination,
    refused: (refusal: unknown) => unknown,
  ): Promise<boolean> {
    const { backend, queue } = destination;
    try {
      await backend.publish(queue, [addressedTo(destination, packet)]);
    } catch (error) {
      const where = `${queue.name} on ${backend.address}`;
      if (isPermanent(error)) {
        this.#reporter.problem(`A job can never be forwarded to ${where}`, error);
        return (await refused(error)) === true;
      }
      this.#reporter.problem(`Nothing can be forwarded to ${where} for now`, error);
      return this.replace(
        delivery,
        withDestination(destination, { ...packet, dueAt: this.#clock.now() + FORWARD_AGAIN_AFTER }),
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
    this.#nextTry = withResolvers();
  }

  readonly #untrack = (): void => {
    this.count--;
    this.#changed();
  };
}
