import type { Delivery, Outgoing, Suspect } from '../../contract/index.ts';
import type { Connection } from './connection.ts';
import type { File } from './file.ts';
import * as jobs from './jobs.ts';
import type { Presence } from './presence.ts';

/** The claims made under one presence, and the settlements that wait for the next commit. */
export class Claims {
  readonly presence: Presence;
  finished: jobs.Stored[] = [];
  handedBack: jobs.Stored[] = [];
  /** False once another worker has taken this one for dead. Its results then change nothing. */
  valid = true;
  readonly #file: File;

  constructor(file: File, presence: Presence) {
    this.#file = file;
    this.presence = presence;
  }

  finish(job: jobs.Stored): void {
    if (this.valid) this.finished.push(job);
    this.#file.schedule();
  }

  handBack(job: jobs.Stored): void {
    if (this.valid) this.handedBack.push(job);
    this.#file.schedule();
  }

  deliveryOf(job: jobs.Stored, queue: string): Delivery {
    return new SqliteDelivery(job, queue, this);
  }

  write(queue: string, write: (sql: Connection) => void): Promise<void> {
    return this.#file.write((sql) => {
      if (this.valid) write(sql);
    }, queue);
  }
}

class SqliteDelivery implements Delivery {
  readonly packet: jobs.Stored;
  readonly #queue: string;
  readonly #claims: Claims;

  constructor(job: jobs.Stored, queue: string, claims: Claims) {
    this.packet = job;
    this.#queue = queue;
    this.#claims = claims;
  }

  get suspect(): Suspect | undefined {
    const runs = this.packet.unfinishedRuns;
    if (runs === null) return undefined;
    return {
      unfinishedRuns: async () => runs,
      beginRun: () => this.#claims.write(this.#queue, (sql) => jobs.beginRun(sql, this.packet)),
    };
  }

  finish(): void {
    this.#claims.finish(this.packet);
  }

  replace(successor: Outgoing): Promise<void> {
    return this.#claims.write(this.#queue, (sql) => jobs.replace(sql, this.#queue, this.packet, successor));
  }

  handBack(): void {
    this.#claims.handBack(this.packet);
  }
}
