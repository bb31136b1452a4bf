import { performance } from 'node:perf_hooks';

const MIN_TTL_MS = 900;

/** A result is kept for this many times as long as it took, so viewers together use a small share of the backend. */
const TTL_PER_LOAD_MS = 40;

/** Shares reads between viewers and between polls. */
export class Cache {
  readonly #entries = new Map<string, { value: Promise<unknown>; until: number }>();

  get<T>(key: string, load: () => Promise<T>): Promise<T> {
    const start = performance.now();
    const kept = this.#entries.get(key);
    if (kept && start < kept.until) return kept.value as Promise<T>;
    const entry = { value: load(), until: Infinity };
    this.#entries.set(key, entry);
    entry.value.then(
      () => {
        entry.until = performance.now() + Math.max(MIN_TTL_MS, (performance.now() - start) * TTL_PER_LOAD_MS);
      },
      () => {
        entry.until = 0;
      },
    );
    return entry.value;
  }

  clear(): void {
    this.#entries.clear();
  }
}
