import type { Clock } from '../../util/clock.ts';
import { clearInterval, setInterval } from '../../util/timers.ts';
import { rescued } from './changes.ts';
import type { JobStore } from './job-store.ts';
import { Pruner } from './pruning.ts';

const HEARTBEAT_EVERY_MS = 1000;

/** At every tenth heartbeat all queues are pruned, also those that no worker takes from. */
const PRUNE_ALL_EVERY = 10;

/** The upkeep that all the workers of a store share: heartbeats, rescuing the jobs of dead workers, and pruning. */
export class Maintenance {
  readonly pruner: Pruner;
  readonly #store: JobStore;
  readonly #onError: (error: unknown) => void;
  #interval: NodeJS.Timeout | undefined;
  #running: Promise<void> | undefined;
  #beats = 0;

  constructor(store: JobStore, clock: Clock, onError: (error: unknown) => void) {
    this.pruner = new Pruner(store, clock, onError);
    this.#store = store;
    this.#onError = onError;
  }

  /** Resolves once the jobs of dead workers are back, so that they go before those that were enqueued after them. */
  async start(worker: () => number, onHeartbeat: () => void): Promise<void> {
    this.#interval = setInterval(() => {
      onHeartbeat();
      this.#running ??= this.#beat(worker())
        .catch(this.#onError)
        .then(() => {
          this.#running = undefined;
        });
    }, HEARTBEAT_EVERY_MS).unref();
    await this.#store.rescue(rescued);
  }

  async stop(): Promise<void> {
    clearInterval(this.#interval);
    await Promise.all([this.pruner.close(), this.#running]);
  }

  async #beat(worker: number): Promise<void> {
    await this.#store.heartbeat(worker);
    await this.#store.rescue(rescued);
    this.pruner.prune(this.#beats++ % PRUNE_ALL_EVERY === 0 ? await this.#store.queues() : undefined);
  }
}
