import { type Consumer, notifyClosed, type Subscription } from '../../contract/index.ts';
import { noop } from '../../util/async.ts';
import { DeadlineTimer, systemClock } from '../../util/clock.ts';
import { clearInterval, setInterval, sleep } from '../../util/timers.ts';
import { Claims } from './claims.ts';
import { isClockSetBack } from './clock-steps.ts';
import type { Connection } from './connection.ts';
import { Feed } from './feed.ts';
import type { GroupCommitter, Participant } from './group-commit.ts';
import { finish, putBack } from './line.ts';
import { register } from './queues.ts';
import { canVacuum, vacuum } from './vacuum.ts';
import { Watcher } from './watcher.ts';
import { findDeadWorkers, removeWorker, WorkerRegistration } from './worker-registration.ts';

const SWEEP_EVERY = 1000;

/** A live worker whose lock file was copied has this long to take its lock again. It checks five times a second. */
const RELOCK_WAIT_MS = 300;

/** One worker's stay in the file: its presence, a feed for each of its queues, and the upkeep that workers share. */
export class Stay implements Participant {
  readonly #file: GroupCommitter;
  readonly #feeds: readonly Feed[];
  readonly #due: DeadlineTimer;
  #claims: Claims | undefined;
  #watcher: Watcher | undefined;
  #sweeper: NodeJS.Timeout | undefined;
  #dataVersion: number | undefined;
  #idle = false;
  #ending: Promise<void> | undefined;

  constructor(file: GroupCommitter, consumers: readonly Consumer[]) {
    this.#file = file;
    this.#feeds = consumers.map((consumer) => new Feed(consumer));
    this.#due = new DeadlineTimer(systemClock, file.schedule);
  }

  async begin(): Promise<Subscription[]> {
    try {
      await this.#file.writeLast((sql) => {
        for (const { consumer } of this.#feeds) register(sql, consumer.queue.name);
        for (const id of findDeadWorkers(sql)) removeWorker(sql, id, true);
        // This write runs again if its first transaction is rolled back.
        this.#claims?.presence.end();
        this.#claims = new Claims(this.#file, new WorkerRegistration(sql));
        for (const feed of this.#feeds) feed.hasWork(sql, this.#claims.presence.id, Date.now());
      });
    } catch (error) {
      this.#claims?.presence.end();
      throw error;
    }
    this.#file.participants.add(this);
    this.deliver();
    this.#watcher = new Watcher(this.#file.path, this.#file.schedule);
    this.#sweeper = setInterval(() => void this.#sweep().catch((error: Error) => this.#report(error)), SWEEP_EVERY);
    let open = this.#feeds.length;
    // A worker closes its subscriptions together, and they share one presence.
    const close = async (): Promise<void> => (--open === 0 ? this.end() : undefined);
    return this.#feeds.map(() => ({ refresh: this.#file.schedule, close }));
  }

  end(): Promise<void> {
    this.#ending ??= this.#leave();
    return this.#ending;
  }

  backendClosing(): Promise<void> {
    if (!this.#ending) for (const { consumer } of this.#feeds) notifyClosed(consumer);
    return this.end();
  }

  changed(queue: string | undefined): void {
    for (const feed of this.#feeds) if (queue === undefined || feed.consumer.queue.name === queue) feed.changed();
  }

  needsCommit(sql: Connection): boolean {
    const { finished, handedBack, presence, valid } = this.#claims as Claims;
    presence.keepLock();
    if (finished.length + handedBack.length > 0) return true;
    if (this.#ending) return false;
    if (!valid) return true;
    this.#noticeOthers(sql);
    const now = Date.now();
    if (this.#feeds.some((feed) => feed.hasWork(sql, presence.id, now))) return true;
    this.deliver();
    for (const { wakeAt } of this.#feeds) if (wakeAt > now) this.#due.fireBy(wakeAt);
    return false;
  }

  settle(sql: Connection): void {
    let claims = this.#claims as Claims;
    claims.presence.keepLock();
    if (!claims.valid || !claims.presence.isRegistered(sql)) {
      claims.valid = false;
      if (this.#ending) return;
      claims.presence.end();
      claims = new Claims(this.#file, new WorkerRegistration(sql));
      for (const { consumer } of this.#feeds) consumer.revoke();
      this.#report(
        new Error('This worker was taken for dead, as its files were copied or removed. Its running jobs run again'),
      );
      this.#claims = claims;
    }
    this.#noticeOthers(sql);
    if (claims.finished.length > 0) finish(sql, claims.finished);
    if (claims.handedBack.length === 0) return;
    putBack(sql, claims.handedBack, 'handedBack');
    this.#file.changed(undefined);
  }

  claim(sql: Connection): void {
    const { presence } = this.#claims as Claims;
    // A write in this very transaction may have taken the worker for dead.
    if (this.#ending || !presence.isRegistered(sql)) return;
    const now = Date.now();
    for (const feed of this.#feeds) feed.claim(sql, presence.id, now);
  }

  committed(): void {
    const claims = this.#claims as Claims;
    claims.finished = [];
    claims.handedBack = [];
    this.#idle = false;
    // The next round sets the alarm for held jobs.
    this.#file.schedule();
  }

  deliver(): void {
    for (const feed of this.#feeds) feed.deliver(this.#claims as Claims);
  }

  rolledBack(): void {
    for (const feed of this.#feeds) feed.rolledBack();
  }

  failed(error: Error, unsure: boolean): void {
    this.rolledBack();
    // Not knowing which jobs are its own, the worker gives all of them up and registers again.
    if (unsure) (this.#claims as Claims).valid = false;
    this.#report(error);
  }

  /** `data_version` changes when another connection commits. */
  #noticeOthers(sql: Connection): void {
    const version = sql.row<[number]>('PRAGMA data_version')?.[0];
    if (version === this.#dataVersion) return;
    this.#dataVersion = version;
    this.#idle = false;
    this.changed(undefined);
  }

  async #sweep(): Promise<void> {
    const idle = this.#idle;
    this.#idle = true;
    if (await this.#file.read(isClockSetBack)) await this.#file.write(noop);
    if ((await this.#file.read(findDeadWorkers))?.length) {
      await sleep(RELOCK_WAIT_MS, undefined, { ref: false });
      if (this.#ending) return;
      await this.#file.writeLast((sql) => {
        for (const id of findDeadWorkers(sql)) removeWorker(sql, id, true);
        this.#file.changed(undefined);
      });
    }
    if (idle && (await this.#file.read(canVacuum))) await this.#file.write(vacuum);
  }

  async #leave(): Promise<void> {
    this.#watcher?.close();
    clearInterval(this.#sweeper);
    try {
      await this.#file.writeLast((sql) => {
        removeWorker(sql, (this.#claims as Claims).presence.id, false);
        this.#file.changed(undefined);
      });
    } finally {
      const claims = this.#claims as Claims;
      claims.valid = false;
      claims.presence.end();
      this.#file.participants.delete(this);
      this.#due.clear();
    }
    await this.#file.write(vacuum).catch(noop);
  }

  #report(error: Error): void {
    this.#feeds[0]?.consumer.report(error);
  }
}
