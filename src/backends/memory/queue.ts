import TinyQueue from 'tinyqueue';
import type { Consumer, Counts, Outgoing, Packet } from '../../contract/index.ts';

export interface Entry {
  readonly packet: Packet;
  readonly order: number;
  state: 'ready' | 'held' | 'running' | 'dead' | 'gone';
  key: string | undefined;
}

const byTime = (a: Entry, b: Entry): number => a.packet.dueAt - b.packet.dueAt || a.order - b.order;
const byPriority = (a: Entry, b: Entry): number => b.packet.priority - a.packet.priority || byTime(a, b);

/** The packets of one queue. An entry that leaves a heap early stays in it, marked as gone, until it surfaces. */
export class MemoryQueue {
  paused = false;
  owner: Consumer | undefined;
  readonly cursors = new Map<string, string>();
  readonly #entries = new Set<Entry>();
  readonly #keys = new Map<string, Entry>();
  readonly #ready = new TinyQueue<Entry>([], byPriority);
  readonly #held = new TinyQueue<Entry>([], byTime);
  readonly #counts = { ready: 0, running: 0, held: 0, dead: 0, gone: 0 };
  #added = 0;

  /** Returns the id under which the packet is stored. */
  add({ id, name, body, headers, priority, enqueuedAt, dueAt, kind, unique }: Outgoing, now: number): string {
    const older = unique && this.#keys.get(unique.key);
    if (older) {
      if (!unique.replace) return older.packet.id;
      if (older.state === 'running') older.key = undefined;
      else this.remove(older);
    }
    const packet = { id, name, body, headers, priority, enqueuedAt, dueAt };
    const key = kind === 'dead' ? undefined : unique?.key;
    const entry: Entry = { packet, order: this.#added++, state: 'gone', key };
    this.#entries.add(entry);
    if (key !== undefined) this.#keys.set(key, entry);
    if (kind === 'dead') this.#move(entry, 'dead');
    else this.place(entry, now);
    return id;
  }

  place(entry: Entry, now: number): void {
    this.#move(entry, entry.packet.dueAt > now ? 'held' : 'ready');
    (entry.state === 'held' ? this.#held : this.#ready).push(entry);
  }

  remove(entry: Entry): void {
    this.#move(entry, 'gone');
    this.#entries.delete(entry);
    if (entry.key !== undefined) this.#keys.delete(entry.key);
  }

  /** The successor takes over the entry's unique key. */
  replace(entry: Entry, successor: Outgoing, now: number): void {
    this.remove(entry);
    this.add({ ...successor, unique: entry.key === undefined ? undefined : { key: entry.key, replace: false } }, now);
  }

  /** Makes ready what is due, and returns when the next one is. */
  promote(now: number): number {
    for (let next = this.#held.peek(); next; next = this.#held.peek()) {
      if (next.state === 'held' && next.packet.dueAt > now) return next.packet.dueAt;
      this.#held.pop();
      if (next.state === 'held') this.place(next, now);
    }
    return Infinity;
  }

  take(count: number): Entry[] {
    const taken: Entry[] = [];
    while (taken.length < count && this.#ready.length > 0) {
      const entry = this.#ready.pop() as Entry;
      if (entry.state !== 'ready') continue;
      this.#move(entry, 'running');
      taken.push(entry);
    }
    return taken;
  }

  list(state: Entry['state'], now: number): Entry[] {
    this.promote(now);
    return [...this.#entries].filter((entry) => entry.state === state).sort(byTime);
  }

  counts(now: number): Counts {
    this.promote(now);
    const { ready, running, held, dead } = this.#counts;
    return { ready, running, held, dead };
  }

  #move(entry: Entry, state: Entry['state']): void {
    this.#counts[entry.state]--;
    this.#counts[state]++;
    entry.state = state;
  }
}
