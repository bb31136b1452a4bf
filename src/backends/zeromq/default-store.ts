import { mkdirSync } from 'node:fs';
import { basename, dirname, extname, resolve } from 'node:path';
import type { Backend } from '../backend.ts';
import { FileLock } from '../sqlite/file-lock.ts';
import { sqlite } from '../sqlite/index.ts';
import type { Settings } from './settings.ts';

const slug = (text: string): string => text.replace(/[^\w.]+/g, '-');

/** The SQLite file under `.holdfast/` that stands in when no store is given. */
export class DefaultStore {
  backend: Backend;
  readonly #stem: string;
  readonly #fanout: boolean;
  #lock: FileLock | undefined;

  constructor({ pattern, endpoint }: Settings) {
    const program = process.argv[1] ?? 'node';
    this.#fanout = pattern === 'fanout';
    const owner = this.#fanout ? `-${basename(program, extname(program))}` : '';
    this.#stem = resolve('.holdfast', slug(`${pattern}-${endpoint}${owner}`));
    this.backend = sqlite(`${this.#stem}.db`);
  }

  /**
   * A fan-out copy must return only to the subscriber that failed, so subscribers cannot share a file. Each takes
   * the first one that no living subscriber has, which after a restart is the one that it left.
   */
  async reserve(): Promise<void> {
    if (!this.#fanout) return;
    mkdirSync(dirname(this.#stem), { recursive: true });
    for (let number = 1; !this.#lock; number++) {
      const path = number === 1 ? this.#stem : `${this.#stem}-${number}`;
      this.#lock = FileLock.take(`${path}.lock`);
      if (!this.#lock || number === 1) continue;
      await this.backend.close();
      this.backend = sqlite(`${path}.db`);
    }
  }

  async close(): Promise<void> {
    await this.backend.close();
    this.#lock?.release();
  }
}
