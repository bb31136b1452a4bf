import type { Channel, ChannelModel, ConfirmChannel } from 'amqplib';
import { createMutex, noop } from '../../util/async.ts';
import { codeOf } from '../../util/errors.ts';
import { sleep } from '../../util/timers.ts';

export const ACCESS_REFUSED = 403;
const NOT_FOUND = 404;
export const RESOURCE_LOCKED = 405;
export const PRECONDITION_FAILED = 406;

/**
 * Closes a consuming channel, which requeues what is not acked. The broker holds back acks for a busy quorum queue
 * and forgets them at a close, so round trips to the queue come first.
 */
export async function closeConsuming(channel: Channel, consumerTags: readonly string[], queue: string): Promise<void> {
  try {
    for (const tag of consumerTags) await channel.cancel(tag);
    await channel.checkQueue(queue);
    await channel.close();
  } catch {
    // The channel has closed already, and the broker has requeued what it held.
  }
}

/** One connection, from its opening to its loss. */
export class Connection {
  readonly model: ChannelModel;
  open = true;
  /** Why the broker has stopped reading from it, if it has. */
  blocked: string | undefined;
  readonly #runExclusive = createMutex();
  #control: Channel | undefined;

  constructor(model: ChannelModel) {
    this.model = model;
    // Every error is followed by 'close', which is where it is dealt with.
    model.on('error', noop);
    model.on('blocked', (reason) => {
      this.blocked = reason;
    });
    model.on('unblocked', () => {
      this.blocked = undefined;
    });
  }

  async channel(): Promise<Channel> {
    return this.#checked(await this.model.createChannel());
  }

  async confirmChannel(): Promise<ConfirmChannel> {
    return this.#checked(await this.model.createConfirmChannel());
  }

  /** The connection may have closed in the same read that opened the channel, whose 'close' nobody then heard. */
  #checked<C extends Channel>(channel: C): C {
    if (!this.open) throw new Error('The connection was closed');
    return channel.on('error', noop);
  }

  /** For declares and checks. A refusal closes its channel, so they take turns on one that nothing else uses. */
  control<T>(action: (channel: Channel) => Promise<T>): Promise<T> {
    return this.#runExclusive(async () => {
      this.#control ??= (await this.channel()).on('close', () => {
        this.#control = undefined;
      });
      return action(this.#control);
    });
  }

  /** Gives nothing if there is no such queue, and does not create it. */
  check(queue: string): Promise<{ messageCount: number; consumerCount: number } | undefined> {
    return this.#find((channel) => channel.checkQueue(queue));
  }

  async hasExchange(exchange: string): Promise<boolean> {
    return (await this.#find((channel) => channel.checkExchange(exchange))) !== undefined;
  }

  /** The broker requeues in its own time. This waits for that, but not for long, since others may take them. */
  async untilLength(queue: string, length: number): Promise<void> {
    for (let looks = 0; looks < 100 && ((await this.check(queue))?.messageCount ?? length) < length; looks++)
      await sleep(10);
  }

  async #find<T>(action: (channel: Channel) => Promise<T>): Promise<T | undefined> {
    try {
      return await this.control(action);
    } catch (error) {
      if (codeOf(error) === NOT_FOUND) return undefined;
      throw error;
    }
  }
}
