// What the system tells about the files that this process has open, and about its locks on them.
//
// SQLite's locks are POSIX locks, and a process loses all of those on a file when it closes any descriptor of that
// file. Reading or copying the file with `fs` is enough. So nothing here opens the file that it asks about.
import { closeSync, fstatSync, openSync, readdirSync, readSync, type Stats } from 'node:fs';

export function isSameFile(a: Stats | undefined, b: Stats): boolean {
  return a?.ino === b.ino && a.dev === b.dev;
}

/** Every open descriptor with its file. Empty on a system that does not list them. */
export function listDescriptors(): Map<number, Stats> {
  const descriptors = new Map<number, Stats>();
  for (const name of attempt(() => readdirSync('/dev/fd')) ?? []) {
    const stats = attempt(() => fstatSync(Number(name)));
    if (stats) descriptors.set(Number(name), stats);
  }
  return descriptors;
}

/** A descriptor may be closed between being listed and being asked about. */
function attempt<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}

/** SQLite's lock on a database ends at this byte, and an open connection's lock on the `-shm` file at that one. */
export const DATABASE_LOCK = / 1073742335$/m;
export const INDEX_LOCK = / 128$/m;

const buffer = Buffer.alloc(2048);

/** Linux lists a descriptor's locks. Other systems, and sandboxes that imitate Linux, never show one. */
let systemShowsLocks = false;

/** Tells whether this process still has one of SQLite's locks. Create it while some lock on the file is held. */
export class LockCheck {
  readonly #lock: RegExp;
  readonly #reports: number[];

  constructor(file: Stats, lock: RegExp, descriptors: ReadonlyMap<number, Stats>) {
    this.#lock = lock;
    this.#reports = [...descriptors]
      .filter(([, stats]) => isSameFile(stats, file))
      .flatMap(([descriptor]) => attempt(() => openSync(`/proc/self/fdinfo/${descriptor}`, 'r')) ?? []);
    systemShowsLocks ||= this.#reports.some((report) => locksIn(report) !== '');
  }

  /** False if the lock is held, and also if the system does not tell. */
  get lost(): boolean {
    return (
      systemShowsLocks && this.#reports.length > 0 && !this.#reports.some((report) => this.#lock.test(locksIn(report)))
    );
  }

  close(): void {
    for (const report of this.#reports.splice(0)) closeSync(report);
  }
}

function locksIn(report: number): string {
  const text = buffer.toString('latin1', 0, attempt(() => readSync(report, buffer, 0, buffer.length, 0)) ?? 0);
  const start = text.indexOf('lock:');
  return start === -1 ? '' : text.slice(start);
}
