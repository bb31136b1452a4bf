import { getHeapStatistics } from 'node:v8';
import type { Body } from '../util/body.ts';
import { HoldfastError } from '../util/errors.ts';

/** About what a job takes on the heap beside its payload, from its encoding until it is stored. */
const BYTES_PER_JOB = 1000;

/** A smaller call is not worth asking about the heap for. */
const ALWAYS_FITS_BYTES = 16 * 1024 * 1024;

/**
 * `enqueueMany` checks every payload before it stores any, so all its jobs are in memory at once.
 * This refuses a call that would take over half of the free heap, before it can abort the process.
 */
export class BulkBudget {
  #bytes = 0;
  #limit: number | undefined;

  readonly countJob = <T>(payload: T): T => {
    this.#spend(BYTES_PER_JOB);
    return payload;
  };

  countBody(body: Body): void {
    // Text takes up to two bytes a character, and is there a second time in its envelope.
    this.#spend(typeof body === 'string' ? 3 * body.length : body.length);
  }

  #spend(bytes: number): void {
    this.#bytes += bytes;
    if (this.#bytes <= ALWAYS_FITS_BYTES) return;
    this.#limit ??= getHeapStatistics().total_available_size / 2;
    if (this.#bytes <= this.#limit) return;
    const problem = `these jobs would take over half of the free memory (${Math.round(this.#limit / 2 ** 20)} MiB)`;
    throw new HoldfastError('limit', `enqueueMany: ${problem}, so none was stored. Split them over several calls`);
  }
}
