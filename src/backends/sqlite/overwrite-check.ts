import { readSync, type Stats } from 'node:fs';

/** Where the `-shm` file has the log's salt, and how many frames a checkpoint has copied and has set out to copy. */
const SALT = 32;
const FRAMES_COPIED = 96;
const FRAMES_ATTEMPTED = 128;

const header = Buffer.alloc(FRAMES_ATTEMPTED + 4);

/**
 * Notices a database that is overwritten in place, as when `cp` restores a backup. In WAL mode only a checkpoint writes
 * to the database, and each one leaves a trace in the `-shm` file. A write with no such trace was not SQLite's.
 */
export class OverwriteCheck {
  readonly #index: number | undefined;
  #modifiedAt = 0;
  #checkpoint: string | undefined;
  #overwritten = false;

  /** `index` is SQLite's own descriptor of the `-shm` file. Without it, nothing is ever noticed. */
  constructor(index: number | undefined) {
    this.#index = index;
  }

  /** Calls `stat`, and compares what it gives with the last call. */
  observe(stat: () => Stats | undefined): Stats | undefined {
    const before = this.#lastCheckpoint();
    const database = stat();
    const modifiedAt = database?.mtimeMs ?? 0;
    if (modifiedAt !== this.#modifiedAt && this.#checkpoint !== undefined)
      this.#overwritten ||= this.#checkpoint === this.#lastCheckpoint();
    this.#modifiedAt = modifiedAt;
    this.#checkpoint = before;
    return database;
  }

  get overwritten(): boolean {
    return this.#overwritten;
  }

  /** Gives nothing while a checkpoint is under way. */
  #lastCheckpoint(): string | undefined {
    if (this.#index === undefined || readSync(this.#index, header, 0, header.length, 0) < header.length)
      return undefined;
    const copied = header.readUInt32LE(FRAMES_COPIED);
    return copied === header.readUInt32LE(FRAMES_ATTEMPTED)
      ? `${header.toString('hex', SALT, SALT + 8)} ${copied}`
      : undefined;
  }
}
