import type { Delivery, Outgoing } from '../contract/index.ts';
import type { Queue } from '../definitions/queue.ts';
import { addFailureHeaders, type DeadLetter, type DeathCause, readDeadLetter } from '../formats/dead-letter.ts';
import { countersOf } from '../formats/envelope.ts';
import type { Reading } from '../formats/format.ts';
import { message } from '../formats/message.ts';
import { abortable, withTimeout } from '../util/async.ts';
import { stackOf } from '../util/errors.ts';
import type { Completer } from './completer.ts';
import type { WorkerConfig } from './config.ts';
import { destinationOf } from './forwarding.ts';
import type { Handler } from './handler.ts';

const HOOK_TIMEOUT = 10_000;

/** What is known of a delivery that is about to become a dead letter. */
export interface Dying {
  readonly delivery: Delivery;
  /** What to keep, if that is not the delivery's packet as it is. */
  readonly packet?: Outgoing | undefined;
  readonly reading?: Reading | undefined;
  readonly handler?: Handler | undefined;
}

interface Verdict {
  readonly cause: DeathCause;
  readonly reason: string;
  readonly error: unknown;
  readonly duration: number;
}

/** Turns deliveries into dead letters: it writes the letter, runs the hook, and stores it where its handler says. */
export class Burial {
  readonly #setup: WorkerConfig;
  readonly #queue: Queue;
  readonly #settler: Completer;

  constructor(setup: WorkerConfig, queue: Queue, settler: Completer) {
    this.#setup = setup;
    this.#queue = queue;
    this.#settler = settler;
  }

  async bury(dying: Dying, verdict: Verdict): Promise<void> {
    const { delivery, handler } = dying;
    const { backend, limits, reporter } = this.#setup;
    const packet = this.#write(dying, verdict);
    // It may be the codec that kills the process, so it does not get to see this payload again.
    const unreadable = verdict.cause === 'crashed' && handler?.definition.codec;
    const shown = unreadable ? { ...limits, payloadBytes: -1 } : limits;
    const letter = readDeadLetter(packet, this.#queue.name, handler?.definition, shown);
    await this.#runHook(letter);

    const destination = handler && destinationOf(handler, 'deadLetter', backend);
    const kept = handler?.deadLetter !== 'drop';
    const keepHere = (): Promise<boolean> => this.#settler.replace(delivery, { ...packet, kind: 'dead' });
    let stored: Promise<boolean> | boolean = true;
    if (!kept) delivery.finish();
    else if (!destination) stored = keepHere();
    else stored = this.#settler.forward(delivery, packet, destination, keepHere);
    if (await stored) reporter.dead(letter, verdict.duration, verdict.error, kept);
  }

  #write({ delivery, reading, packet = delivery.packet }: Dying, { cause, reason, error }: Verdict): Outgoing {
    // A message that used up its attempts shows the last one in its retry count too, as its format has it.
    if (reading && cause === 'exhausted' && this.#queue.format === 'message') {
      packet = message.copy(packet, reading, { ...reading, attempt: reading.attempt + 1 }, packet.dueAt);
    }
    const { id, name } = reading ?? packet;
    const diedAt = new Date(this.#setup.clock.now());
    const death = { cause, reason, stack: stackOf(error), attempt: reading?.attempt ?? 1, diedAt };
    return addFailureHeaders(
      { ...packet, id, name, counters: reading && countersOf(reading) },
      this.#queue.name,
      death,
    );
  }

  async #runHook(letter: DeadLetter): Promise<void> {
    const { onDeadLetter, reporter } = this.#setup;
    if (!onDeadLetter) return;
    try {
      await withTimeout(HOOK_TIMEOUT, abortable(Promise.resolve(onDeadLetter(letter)), this.#settler.givenUp), () => {
        throw new Error(`it did not end within ${HOOK_TIMEOUT} ms`);
      });
    } catch (error) {
      reporter.problem('onDeadLetter failed', error);
    }
  }
}
