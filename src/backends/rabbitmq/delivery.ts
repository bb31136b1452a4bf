import type { ConsumeMessage } from 'amqplib';
import type { JobRecord } from '../../definitions/job-record.ts';
import { fromWire } from '../../formats/wire.ts';
import type { Delivery } from '../backend.ts';
import type { ConsumerChannel } from './consumer-channel.ts';
import type { CrashCounter } from './crash-counter.ts';
import { toWireMessage } from './properties.ts';

export class AmqpDelivery implements Delivery {
  readonly channel: ConsumerChannel;
  readonly message: ConsumeMessage;
  /** Present if the message has been delivered before, and its last worker may have died with it. */
  readonly counter: CrashCounter | undefined;
  crashes = 0;
  /** It is not given to the worker while its crashes are being counted. */
  state: 'counting' | 'arrived' | 'delivered';
  #job: JobRecord | undefined;

  constructor(channel: ConsumerChannel, message: ConsumeMessage, counter: CrashCounter | undefined) {
    this.channel = channel;
    this.message = message;
    this.counter = counter;
    this.state = counter ? 'counting' : 'arrived';
  }

  /** The body is parsed only when the worker gets it. Until then it takes no room on the heap. */
  get job(): JobRecord {
    const { queue, limits } = this.channel;
    this.#job ??= fromWire(toWireMessage(this.message, queue.name, queue.format === 'job'), queue.format, limits);
    return this.#job;
  }
}
