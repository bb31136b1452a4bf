import { errorMessage } from '../../util/errors.ts';
import type { ClaimTimeout } from '../backend.ts';

const DEFAULT_MS = 30 * 60_000;

/**
 * The broker closes a channel that keeps a delivery for longer than this. A client cannot ask for the setting, and
 * learns it only from the error when that first happens.
 */
export class ConsumerTimeout implements ClaimTimeout {
  readonly setting = "RabbitMQ's consumer_timeout";
  ms: number = DEFAULT_MS;
  confirmed = false;

  learnFrom(channelError: unknown): void {
    const used = /Timeout value used: (\d+) ms/.exec(errorMessage(channelError))?.[1];
    if (used === undefined) return;
    this.ms = Number(used);
    this.confirmed = true;
  }
}
