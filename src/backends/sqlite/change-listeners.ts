import { oncePerTick } from '../../util/async.ts';
import type { Connection } from './connection.ts';
import type { GroupCommitter } from './group-commit.ts';
import { Watcher } from './watcher.ts';

type Wake = (queue: string | undefined) => void;

/** Wakes the workers of this process when a queue may have changed, by a write here or in another process. */
export class ChangeListeners {
  /** Wakes every worker once the current commit is over. */
  readonly wakeSoon: () => void = oncePerTick(() => this.wake(undefined));
  readonly #file: GroupCommitter;
  readonly #onCheck: () => void;
  readonly #listeners = new Set<Wake>();
  readonly #checkSoon = oncePerTick(() => void this.#check());
  #watcher: Watcher | undefined;
  #seen: { sql: Connection; version: unknown } | undefined;

  /** `onCheck` is called at least five times a second while anyone listens. */
  constructor(file: GroupCommitter, onCheck: () => void) {
    this.#file = file;
    this.#onCheck = onCheck;
  }

  add(wake: Wake): () => void {
    this.#listeners.add(wake);
    this.#watcher ??= new Watcher(this.#file.path, this.#checkSoon);
    return () => {
      if (!this.#listeners.delete(wake) || this.#listeners.size > 0) return;
      this.#watcher?.close();
      this.#watcher = undefined;
    };
  }

  wake(queue: string | undefined): void {
    for (const wake of this.#listeners) wake(queue);
  }

  async #check(): Promise<void> {
    if (!this.#watcher) return;
    try {
      this.#onCheck();
      if (!(await this.#file.read((sql) => this.#hasChanged(sql)))) return;
    } catch {
      // A worker that is woken meets the same error, and reports it.
    }
    this.wake(undefined);
  }

  /** `data_version` changes when another connection commits. */
  #hasChanged(sql: Connection): boolean {
    const version = sql.row('PRAGMA data_version')?.[0];
    const changed = this.#seen?.sql !== sql || this.#seen.version !== version;
    this.#seen = { sql, version };
    return changed;
  }
}
