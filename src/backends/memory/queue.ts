import TinyQueue from 'tinyqueue';
import type { Consumer, Counts, Outgoing, Packet } from '../../contract/index.ts';
import { type Clock, steadyClockFor } from '../../util/clock.ts';

export interface Entry {
  readonly packet: Packet;
  readonly order: number;
  /** On the steady clock, when it is or became ready. While it is held until a date, that date. */
  time: number;
  state: 'ready' | 'held' | 'running' | 'dead' | 'gone';
  key: string | undefined;
}

const byTime = (a: Entry, b: Entry): number => a.time - b.time || a.order - b.order;
const byDueAt = (a: Entry, b: Entry): number => a.packet.dueAt - b.packet.dueAt || a.order - b.order;
const byPriority = (a: Entry, b: Entry): number => b.packet.priority - a.packet.priority || byTime(a, b);

/** The packets of one queue. An entry that leaves a heap early stays in it, marked as gone, until it surfaces. */
export class MemoryQueue {
  paused = false;
  owner: Consumer | undefined;
  readonly cursors = new Map<string, string>();
  readonly #entries = new Set<Entry>();
  readonly #keys = new Map<string, Entry>();
  readonly #ready = new TinyQueue<Entry>([], byPriority);
  readonly #heldForSpan = new TinyQueue<Entry>([], byTime);
  readonly #heldUntilDate = new TinyQueue<Entry>([], byTime);
  readonly #clock: Clock;
  readonly #steadyClock: Clock;
  readonly #counts = { ready: 0, running: 0, held: 0, dead: 0, gone: 0 };
  #added = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#steadyClock = steadyClockFor(clock);
  }

  /** Returns the id under which the packet is stored. */
  add({ id, name, body, headers, priority, enqueuedAt, dueAt, dueAtIsDate, kind, unique }: Outgoing): string {
    const older = unique && this.#keys.get(unique.key);
    if (older) {
      if (!unique.replace) return older.packet.id;
      if (older.state === 'running') older.key = undefined;
      else this.remove(older);
    }
    const packet = { id, name, body, headers, priority, enqueuedAt, dueAt };
    const key = kind === 'dead' ? undefined : unique?.key;
    const delay = Math.max(0, dueAt - this.#clock.now());
    const time = dueAtIsDate && delay > 0 ? dueAt : this.#steadyClock.now() + delay;
    const entry: Entry = { packet, order: this.#added++, time, state: 'gone', key };
    this.#entries.add(entry);
    if (key !== undefined) this.#keys.set(key, entry);
    if (kind === 'dead') this.#move(entry, 'dead');
    else if (delay === 0) this.makeReady(entry);
    else {
      this.#move(entry, 'held');
      (dueAtIsDate ? this.#heldUntilDate : this.#heldForSpan).push(entry);
    }
    return id;
  }

  makeReady(entry: Entry): void {
    this.#move(entry, 'ready');
    this.#ready.push(entry);
  }

  remove(entry: Entry): void {
    this.#move(entry, 'gone');
    this.#entries.delete(entry);
    if (entry.key !== undefined) this.#keys.delete(entry.key);
  }

  /** The successor takes over the entry's unique key. */
  replace(entry: Entry, successor: Outgoing): void {
    this.remove(entry);
    this.add({ ...successor, unique: entry.key === undefined ? undefined : { key: entry.key, replace: false } });
  }

  /** Makes ready what is due, and returns when the next span ends and when the next date comes. */
  promote(): { spanEnds: number; date: number } {
    return {
      spanEnds: this.#promoteFrom(this.#heldForSpan, this.#steadyClock.now()),
      date: this.#promoteFrom(this.#heldUntilDate, this.#clock.now()),
    };
  }

  #promoteFrom(held: TinyQueue<Entry>, now: number): number {
    for (let next = held.peek(); next; next = held.peek()) {
      if (next.state === 'held' && next.time > now) return next.time;
      held.pop();
      if (next.state !== 'held') continue;
      if (held === this.#heldUntilDate) next.time = this.#steadyClock.now();
      this.makeReady(next);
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

  list(state: Entry['state']): Entry[] {
    this.promote();
    return [...this.#entries].filter((entry) => entry.state === state).sort(byDueAt);
  }

  counts(): Counts {
    this.promote();
    const { ready, running, held, dead } = this.#counts;
    return { ready, running, held, dead };
  }

  #move(entry: Entry, state: Entry['state']): void {
    this.#counts[entry.state]--;
    this.#counts[state]++;
    entry.state = state;
  }
}
