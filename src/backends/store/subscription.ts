// The fetch loop of every store. Each round stores the settlements that have gathered, and claims jobs for the room
// that they leave, in one transaction. Only one round is under way at a time.

import type { JobRecord } from '../../definitions/job-record.ts';
import { noop, type Resolvers, withResolvers } from '../../util/async.ts';
import { type Clock, DeadlineTimer, steadyClockFor, systemClock } from '../../util/clock.ts';
import { codeOf, HoldfastError } from '../../util/errors.ts';
import { HOST } from '../../util/process-name.ts';
import { sleep } from '../../util/timers.ts';
import { TransientSet } from '../../util/transient-set.ts';
import type { Consumer, Delivery, Settlement, SettleResult, Subscription } from '../backend.ts';
import { claimLostError, notifyClosed } from '../errors.ts';
import { InFlight } from '../in-flight.ts';
import { handedBack, type ParsedRow, settled } from './changes.ts';
import type { Claimed, ClaimRequest, JobRow, JobStore, SettleAndClaimResult } from './job-store.ts';
import { Maintenance } from './maintenance.ts';
import { type Details, readDetails, toRecord } from './rows.ts';
import { isOpenTo } from './rules.ts';

const RETRY_AFTER_MS = 250;

/** What the loop knows of one queue. */
interface QueueState {
  readonly name: string;
  readonly exclusive: boolean;
  readonly inFlight: InFlight;
  /** Something has happened to the queue, so the next round asks about it even if the worker has no room. */
  changed: boolean;
  /** The last round left jobs that this worker may take. */
  hasMore: boolean;
  /** When the next held job is due, on the steady clock. */
  nextDueAt: number;
}

class StoreDelivery implements Delivery, ParsedRow {
  readonly job: JobRecord;
  readonly crashes: number;
  readonly queue: string;
  readonly row: JobRow;
  readonly details: Details;
  /** The worker has been told that the job is cancelled. */
  isCancelled = false;

  constructor(queue: string, row: JobRow) {
    this.queue = queue;
    this.row = row;
    this.details = readDetails(row);
    this.job = toRecord(row, this.details);
    this.crashes = this.details.crashes ?? 0;
  }
}

type StoreSettlement = Settlement & { readonly delivery: StoreDelivery };

export class StoreSubscription implements Subscription {
  readonly #store: JobStore;
  readonly #consumer: Consumer;
  readonly #clock: Clock;
  readonly #steadyClock: Clock;
  readonly #queues = new Map<string, QueueState>();
  /** The deliveries that the store counts as this worker's. */
  readonly #claims = new TransientSet<StoreDelivery>();
  readonly #dueTimer: DeadlineTimer;
  readonly #maintenance: Maintenance;
  readonly #onClosed: () => void;
  #worker = 0;
  #isRegistered = false;
  #settling: { settlements: StoreSettlement[]; result: Resolvers<SettleResult> } | undefined;
  #looping = false;
  #loop: Promise<void> | undefined;
  #unlisten: () => void = noop;
  #closing: Promise<void> | undefined;

  constructor(store: JobStore, consumer: Consumer, onClosed: () => void) {
    this.#store = store;
    this.#consumer = consumer;
    this.#onClosed = onClosed;
    this.#clock = store.clock ?? systemClock;
    this.#steadyClock = steadyClockFor(this.#clock);
    this.#dueTimer = new DeadlineTimer(this.#steadyClock, () => this.#checkDue());
    this.#maintenance = new Maintenance(store, this.#clock, (error) => consumer.onError(error as Error));
    for (const {
      queue: { name },
      exclusive,
    } of consumer.queues) {
      const inFlight = new InFlight(consumer.maxBytes);
      this.#queues.set(name, { name, exclusive, inFlight, changed: true, hasMore: false, nextDueAt: Infinity });
    }
  }

  async start(): Promise<void> {
    await this.#register();
    this.#unlisten = this.#store.listen((queue) => this.#markChanged(({ name }) => (queue ?? name) === name));
    // A held job's date can come sooner than was worked out, if the system's clock is set forward.
    await this.#maintenance.start(
      () => this.#worker,
      () => this.#markChanged(({ nextDueAt }) => nextDueAt < Infinity),
    );
    this.#wake();
  }

  setPrefetch(queue: string, count: number): void {
    const state = this.#queues.get(queue) as QueueState;
    const rises = count > state.inFlight.prefetch;
    state.inFlight.prefetch = count;
    if (rises && state.hasMore && state.inFlight.room > 0) this.#wake();
  }

  settle(batch: readonly Settlement[]): Promise<SettleResult> {
    this.#settling ??= { settlements: [], result: withResolvers() };
    const { settlements, result } = this.#settling;
    for (const settlement of batch) settlements.push(settlement as StoreSettlement);
    this.#wake();
    return result.promise;
  }

  close(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  backendClosing(): Promise<void> {
    if (!this.#closing) notifyClosed(this.#consumer, [...this.#claims]);
    return this.close();
  }

  async #close(): Promise<void> {
    this.#unlisten();
    try {
      await Promise.all([this.#maintenance.stop(), this.#loop]);
      this.#claims.clear();
      if (this.#worker) await this.#store.unregister(this.#worker, handedBack);
    } finally {
      this.#dueTimer.clear();
      this.#onClosed();
    }
  }

  async #register(): Promise<void> {
    const description = {
      host: HOST,
      pid: process.pid,
      queues: [...this.#queues.keys()],
      startedAt: this.#clock.now(),
    };
    this.#worker = await this.#store.register(description);
    this.#isRegistered = true;
  }

  #markChanged(isAffected: (queue: QueueState) => boolean): void {
    for (const queue of this.#queues.values()) if (isAffected(queue)) queue.changed = true;
    this.#wake();
  }

  #checkDue(): void {
    const now = this.#steadyClock.now();
    for (const { nextDueAt } of this.#queues.values()) if (nextDueAt > now) this.#dueTimer.fireBy(nextDueAt);
    this.#markChanged(({ nextDueAt }) => nextDueAt <= now);
  }

  #wake(): void {
    if (this.#looping) return;
    this.#looping = true;
    this.#loop = this.#runRounds();
  }

  async #runRounds(): Promise<void> {
    while (this.#settling || this.#queuesToAsk().length > 0) {
      const { settlements = [], result } = this.#settling ?? {};
      this.#settling = undefined;
      const lost = new Set<Delivery>();
      const finish = (error?: unknown): void => {
        const failed = error ? settlements.filter(({ delivery }) => !lost.has(delivery)) : [];
        result?.resolve({ lost, failed: new Map(failed.map(({ delivery }) => [delivery, error])) });
      };
      try {
        const { durable } = await this.#round(settlements, lost);
        if (durable) durable.then(() => finish(), finish);
        else finish();
      } catch (error) {
        finish(error);
        if (codeOf(error) === 'closed') break;
        this.#consumer.onError(error as Error);
        for (const queue of this.#queues.values()) queue.changed = true;
        if (!this.#closing) await sleep(RETRY_AFTER_MS);
      }
    }
    this.#looping = false;
  }

  #queuesToAsk(): QueueState[] {
    if (this.#closing) return [];
    return [...this.#queues.values()].filter(
      ({ changed, hasMore, inFlight }) => changed || (hasMore && inFlight.room > 0),
    );
  }

  /** Adds the deliveries that are no longer the worker's to `lost`. */
  async #round(all: readonly StoreSettlement[], lost: Set<Delivery>): Promise<Pick<SettleAndClaimResult, 'durable'>> {
    if (!this.#isRegistered && !this.#closing) await this.#registerAgain();
    for (const { delivery } of all) if (!this.#claims.has(delivery)) lost.add(delivery);
    const settlements = all.filter(({ delivery }) => !lost.has(delivery));
    const ending = settlements.filter(({ transition }) => transition.to !== 'running').map(({ delivery }) => delivery);
    const now = this.#clock.now();
    const changes = settlements.map((settlement) => settled(settlement.delivery, settlement, now));

    // The room that these jobs leave is filled in the same transaction.
    for (const delivery of ending) this.#inFlightOf(delivery).remove(delivery.row.body.length);
    const queues = this.#queuesToAsk();
    const requests = queues.map(toClaimRequest);
    for (const queue of queues) queue.changed = false;
    if (changes.length + requests.length === 0) return {};
    const result = await this.#store.settleAndClaim(this.#worker, changes, requests).catch((error: unknown) => {
      for (const delivery of ending) this.#inFlightOf(delivery).add(delivery.row.body.length);
      throw error;
    });

    for (const delivery of this.#abortCancelled(result.cancelled)) lost.add(delivery);
    for (const delivery of ending) this.#claims.delete(delivery);
    if (!result.registered) {
      for (const { delivery } of settlements) lost.add(delivery);
      this.#loseAllClaims();
      return {};
    }
    for (const { queue, endedAt, keep } of changes)
      if (endedAt !== undefined && keep !== 0) this.#maintenance.pruner.jobFinished(queue);
    for (const [index, queue] of queues.entries()) this.#deliver(queue, result.claimed[index] as Claimed);
    return result;
  }

  #deliver(queue: QueueState, { rows, status }: Claimed): void {
    const isOpen = isOpenTo(status, this.#worker);
    queue.hasMore = isOpen && status.hasReady;
    queue.nextDueAt = isOpen && !queue.hasMore ? this.#steadyClock.now() + status.nextDueIn : Infinity;
    if (this.#closing) return;
    this.#dueTimer.fireBy(queue.nextDueAt);
    const deliveries = rows.map((row) => new StoreDelivery(queue.name, row));
    for (const delivery of deliveries) {
      this.#claims.add(delivery);
      queue.inFlight.add(delivery.row.body.length);
    }
    this.#consumer.onPaused(queue.name, status.paused);
    if (deliveries.length > 0) this.#consumer.onJobs(queue.name, deliveries);
  }

  /** Gives the cancelled jobs that the worker still has. */
  #abortCancelled(seqs: readonly number[]): StoreDelivery[] {
    if (seqs.length === 0) return [];
    const deliveries = [...this.#claims].filter(({ row }) => seqs.includes(row.seq));
    const untold = deliveries.filter(({ isCancelled }) => !isCancelled);
    for (const delivery of untold) delivery.isCancelled = true;
    if (untold.length > 0) this.#consumer.onLost(untold, new HoldfastError('cancelled', 'The job has been cancelled'));
    return deliveries;
  }

  #loseAllClaims(): void {
    const deliveries = [...this.#claims];
    for (const delivery of deliveries) this.#inFlightOf(delivery).remove(delivery.row.body.length);
    this.#claims.clear();
    this.#isRegistered = false;
    for (const queue of this.#queues.values()) queue.changed = true;
    this.#consumer.onLost(deliveries, claimLostError('the worker was taken for dead'));
    this.#consumer.onError(new Error('This worker was taken for dead, so its running jobs are aborted and run again'));
  }

  async #registerAgain(): Promise<void> {
    // After a commit whose outcome is unknown, the store may still have the old registration and claims under it.
    await this.#store.unregister(this.#worker, handedBack);
    await this.#register();
  }

  #inFlightOf({ queue }: StoreDelivery): InFlight {
    return (this.#queues.get(queue) as QueueState).inFlight;
  }
}

function toClaimRequest({ name, exclusive, inFlight }: QueueState): ClaimRequest {
  return { queue: name, exclusive, count: inFlight.room, maxBytes: inFlight.bytesLeft };
}
