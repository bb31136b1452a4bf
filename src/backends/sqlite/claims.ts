import type { Delivery, Outgoing, Suspect } from '../../contract/index.ts';
import type { GroupCommitter, Write } from './group-commit.ts';
import { tallyRuns } from './line.ts';
import type { Stored } from './stored.ts';
import type { WorkerRegistration } from './worker-registration.ts';

/** The claims made under one presence, and the settlements that wait for the next commit. */
export class Claims {
  readonly presence: WorkerRegistration;
  finished: number[] = [];
  handedBack: number[] = [];
  /** False once another worker has taken this one for dead. Its results then change nothing. */
  valid = true;
  readonly #file: GroupCommitter;

  constructor(file: GroupCommitter, presence: WorkerRegistration) {
    this.#file = file;
    this.presence = presence;
  }

  finish(job: Stored): void {
    if (this.valid) this.finished.push(job.seq);
    this.#file.schedule();
  }

  handBack(job: Stored): void {
    if (this.valid) this.handedBack.push(job.seq);
    this.#file.schedule();
  }

  deliveryOf(job: Stored, queue: string): Delivery {
    return new SqliteDelivery(job, queue, this);
  }

  write(queue: string, write: Write): Promise<void> {
    return this.#file.write((sql, arrivals) => {
      if (this.valid) write(sql, arrivals);
    }, queue);
  }
}

class SqliteDelivery implements Delivery {
  readonly packet: Stored;
  readonly #queue: string;
  readonly #claims: Claims;

  constructor(job: Stored, queue: string, claims: Claims) {
    this.packet = job;
    this.#queue = queue;
    this.#claims = claims;
  }

  get suspect(): Suspect | undefined {
    const runs = this.packet.unfinishedRuns;
    if (runs === null) return undefined;
    return {
      unfinishedRuns: async () => runs,
      beginRun: () => this.#claims.write(this.#queue, (sql) => tallyRuns(sql, this.packet.seq, 1)),
      endRun: () => this.#claims.write(this.#queue, (sql) => tallyRuns(sql, this.packet.seq, -1)),
    };
  }

  finish(): void {
    this.#claims.finish(this.packet);
  }

  replace(successor: Outgoing): Promise<void> {
    return this.#claims.write(this.#queue, (_, arrivals) => arrivals.succeed(this.#queue, this.packet, successor));
  }

  handBack(): void {
    this.#claims.handBack(this.packet);
  }
}
