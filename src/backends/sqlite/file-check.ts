import { closeSync, fstatSync, openSync, readSync, realpathSync, type Stats, statSync } from 'node:fs';
import { HoldfastError } from '../../util/errors.ts';
import { DATABASE_LOCK, INDEX_LOCK, isSameFile, LockCheck, listDescriptors } from './descriptors.ts';
import { OverwriteCheck } from './overwrite-check.ts';

/**
 * - `intact`: what a connection commits is in the database at its path.
 * - `stale`: the database is still there, but the connection has lost its locks, its log or the log's index.
 * - `replaced`: the database has been removed, moved or replaced, or commits in its log have been lost.
 */
export type FileState = 'intact' | 'stale' | 'replaced';

/** The first three bytes of every write-ahead log. */
const LOG_MAGIC = 0x377f06;
const logStart = Buffer.alloc(3);

const stat = (path: string): Stats | undefined => statSync(path, { throwIfNoEntry: false });

export function errorFor(state: Exclude<FileState, 'intact'>, path: string): HoldfastError {
  const problem =
    state === 'replaced'
      ? 'or its -wal file was removed, moved or replaced while it was open, so recent jobs may be lost'
      : "can no longer be written to safely: this process has lost its locks or its -wal file, and another of its connections has the file open. Reading or copying the files with fs does that, so use SQLite's backup instead";
  return new HoldfastError('storage', `${path} ${problem}. Restart the process`);
}

/**
 * Notices when the three files of a database in WAL mode are no longer the ones that this process has open, or are no
 * longer locked by it. SQLite would go on committing to them, and another process would delete or ignore that.
 */
export class FileCheck {
  readonly #path: string;
  readonly #logPath: string;
  readonly #indexPath: string;
  readonly #database: Stats;
  readonly #log: Stats;
  readonly #index: Stats;
  /** SQLite takes no lock on the log, so this descriptor is safe to have and to close. */
  readonly #logDescriptor: number;
  readonly #locks: readonly LockCheck[];
  readonly #overwrites: OverwriteCheck;

  /** Call this inside a transaction. It throws if the files are stale already. */
  constructor(path: string) {
    const real = realpathSync(path);
    this.#path = path;
    this.#logPath = `${real}-wal`;
    this.#indexPath = `${real}-shm`;
    const [log, index] = [stat(this.#logPath), stat(this.#indexPath)];
    if (!log || !index) throw errorFor('stale', path);
    this.#database = statSync(path);
    this.#log = log;
    this.#index = index;
    this.#logDescriptor = openSync(this.#logPath, 'r');
    const descriptors = listDescriptors();
    this.#locks = [
      new LockCheck(index, INDEX_LOCK, descriptors),
      new LockCheck(this.#database, DATABASE_LOCK, descriptors),
    ];
    const indexDescriptor = [...descriptors].find(([, open]) => isSameFile(open, index))?.[0];
    this.#overwrites = new OverwriteCheck(indexDescriptor);
    // All the connections of a process share one index, so an old connection keeps a new one on a deleted index.
    const usesOtherIndex = descriptors.has(this.#logDescriptor) && indexDescriptor === undefined;
    if (usesOtherIndex || this.locksLost) {
      this.close();
      throw errorFor('stale', path);
    }
  }

  get locksLost(): boolean {
    return this.#locks.some(({ lost }) => lost);
  }

  get state(): FileState {
    const database = this.#overwrites.observe(() => stat(this.#path));
    if (!isSameFile(database, this.#database) || database?.size === 0 || this.#logWasEmptied()) return 'replaced';
    // The locks come first: for as long as they are held, no other process removes the log.
    if (this.locksLost) return 'stale';
    const log = stat(this.#logPath);
    if (!isSameFile(log, this.#log)) {
      // Someone who has written to another log has not seen ours, and the two cannot be merged.
      return log?.size && fstatSync(this.#logDescriptor).size > 0 ? 'replaced' : 'stale';
    }
    if (!isSameFile(stat(this.#indexPath), this.#index)) return 'stale';
    return this.#overwrites.overwritten ? 'replaced' : 'intact';
  }

  /** Whether the log holds commits that nobody else would find, and can be copied into the database without harm. */
  get logNeedsSaving(): boolean {
    if (this.locksLost || this.#logWasEmptied() || fstatSync(this.#logDescriptor).size === 0) return false;
    const log = stat(this.#logPath);
    if (!isSameFile(log, this.#log)) return !log?.size;
    return !isSameFile(stat(this.#path), this.#database) && isSameFile(stat(this.#indexPath), this.#index);
  }

  close(): void {
    for (const lock of this.#locks) lock.close();
    closeSync(this.#logDescriptor);
  }

  /** SQLite goes on at its old position in a log that was cut to nothing, which leaves it without a header. */
  #logWasEmptied(): boolean {
    return readSync(this.#logDescriptor, logStart, 0, 3, 0) === 3 && logStart.readUIntBE(0, 3) !== LOG_MAGIC;
  }
}
