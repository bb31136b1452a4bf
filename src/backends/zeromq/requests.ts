import { performance } from 'node:perf_hooks';
import type { Dealer } from 'zeromq';
import type { WireMessage } from '../../formats/wire.ts';
import { noop, type Resolvers, withResolvers } from '../../util/async.ts';
import { DeadlineTimer, monotonicClock } from '../../util/clock.ts';
import { HoldfastError } from '../../util/errors.ts';
import { closedError } from '../errors.ts';
import type { Reply } from '../features.ts';
import { CORRELATION_ID, ERROR, readFrames, TAKES_ERRORS } from './frames.ts';
import type { Sender } from './sender.ts';

/** Timeouts are checked no more often than this, since each check goes through every open request. */
const PRECISION_MS = 10;

interface PendingRequest {
  readonly name: string;
  readonly timeout: number;
  readonly deadline: number;
  readonly reply: Resolvers<Reply>;
}

/** The requests in flight on a DEALER, matched to their replies by correlation id. */
export class Requests {
  readonly #sender: Sender;
  readonly #pending = new Map<string, PendingRequest>();
  readonly #timer = new DeadlineTimer(monotonicClock, () => this.#expire());

  constructor(sender: Sender) {
    this.#sender = sender;
    sender.opened.then(() => this.#read(sender.endpoint.socket as Dealer)).catch(noop);
  }

  send(name: string, message: WireMessage, timeout: number, signal: AbortSignal | undefined): Promise<Reply> {
    const { id } = message;
    const request: PendingRequest = { name, timeout, deadline: performance.now() + timeout, reply: withResolvers() };
    const headers = { ...message.headers, [CORRELATION_ID]: id, [TAKES_ERRORS]: '1' };
    const all = this.#pending;
    // A request that has been given up is not sent after all.
    const wanted = {
      get aborted() {
        return signal?.aborted === true || !all.has(id);
      },
    };
    // The writer looks at `wanted` on a later turn at the soonest.
    this.#sender.send(name, [{ ...message, headers }], wanted).catch((error) => this.#fail(id, error));
    all.set(id, request);
    this.#timer.fireBy(request.deadline);
    return request.reply.promise;
  }

  close(): void {
    this.#timer.clear();
    for (const id of this.#pending.keys()) this.#fail(id, closedError('zeromq'));
  }

  async #read(socket: Dealer): Promise<void> {
    for (;;) {
      const { headers, body } = readFrames(await socket.receive());
      const id = headers[CORRELATION_ID] ?? '';
      const error = headers[ERROR];
      this.#pending.get(id)?.reply.resolve(error === undefined ? { body } : { error });
      this.#pending.delete(id);
    }
  }

  #expire(): void {
    const now = performance.now();
    let next = Infinity;
    for (const [id, { name, timeout, deadline }] of this.#pending) {
      if (deadline > now) next = Math.min(next, deadline);
      else this.#fail(id, new HoldfastError('timeout', `No reply to ${name} came within ${timeout} ms`));
    }
    this.#timer.fireBy(Math.max(next, now + PRECISION_MS));
  }

  #fail(id: string, error: unknown): void {
    const request = this.#pending.get(id);
    if (!request) return;
    this.#pending.delete(id);
    request.reply.reject(error);
  }
}
