import { performance } from 'node:perf_hooks';
import type { Dealer } from 'zeromq';
import { type Answer, closedError, type Outgoing } from '../../contract/index.ts';
import { ignore, type Pending, pending } from '../../support/async.ts';
import { Alarm, monotonicClock } from '../../support/clock.ts';
import { HoldfastError } from '../../support/errors.ts';
import { CORRELATION_ID, ERROR, readFrames, TAKES_ERRORS } from './frames.ts';
import type { Sender } from './sender.ts';

/** Timeouts are looked for no more often than this, since each look goes through every open request. */
const PRECISION = 10;

interface Open {
  readonly name: string;
  readonly timeout: number;
  readonly deadline: number;
  readonly answer: Pending<Answer>;
}

/** The requests in flight on a DEALER, matched to their answers by correlation id. */
export class Requests {
  readonly #sender: Sender;
  readonly #open = new Map<string, Open>();
  readonly #alarm = new Alarm(monotonicClock, () => this.#expire());

  constructor(sender: Sender) {
    this.#sender = sender;
    sender.opened.then(() => this.#read(sender.port.socket as Dealer)).catch(ignore);
  }

  send(name: string, packet: Outgoing, timeout: number, signal: AbortSignal | undefined): Promise<Answer> {
    const { id } = packet;
    const open: Open = { name, timeout, deadline: performance.now() + timeout, answer: pending() };
    const headers = { ...packet.headers, [CORRELATION_ID]: id, [TAKES_ERRORS]: '1' };
    const all = this.#open;
    // A request that has been given up is not sent after all.
    const wanted = {
      get aborted() {
        return signal?.aborted === true || !all.has(id);
      },
    };
    // The writer looks at `wanted` on a later turn at the soonest.
    this.#sender.send(name, [{ ...packet, headers }], wanted).catch((error) => this.#fail(id, error));
    all.set(id, open);
    this.#alarm.by(open.deadline);
    return open.answer.promise;
  }

  close(): void {
    this.#alarm.clear();
    for (const id of this.#open.keys()) this.#fail(id, closedError('zeromq'));
  }

  async #read(socket: Dealer): Promise<void> {
    for (;;) {
      const { headers, body } = readFrames(await socket.receive());
      const id = headers[CORRELATION_ID] ?? '';
      const error = headers[ERROR];
      this.#open.get(id)?.answer.resolve(error === undefined ? { body } : { error });
      this.#open.delete(id);
    }
  }

  #expire(): void {
    const now = performance.now();
    let next = Infinity;
    for (const [id, { name, timeout, deadline }] of this.#open) {
      if (deadline > now) next = Math.min(next, deadline);
      else this.#fail(id, new HoldfastError('timeout', `No reply to ${name} came within ${timeout} ms`));
    }
    this.#alarm.by(Math.max(next, now + PRECISION));
  }

  #fail(id: string, error: unknown): void {
    const open = this.#open.get(id);
    if (!open) return;
    this.#open.delete(id);
    open.answer.reject(error);
  }
}
