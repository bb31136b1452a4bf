/** Something that can be on a roster, on one at a time. */
export class LinkedNode {
  roster: object | undefined;
  before: this | undefined;
  after: this | undefined;
}

/**
 * A set in order of arrival, for what is in hand only briefly. A `Set` that keeps gaining and losing members chains
 * its discarded tables together, so the collector takes every job in them for alive and copies it to the old heap.
 */
export class LinkedSet<T extends LinkedNode> {
  size = 0;
  first: T | undefined;
  #last: T | undefined;

  add(item: T): void {
    item.roster = this;
    item.before = this.#last;
    if (this.#last) this.#last.after = item;
    else this.first = item;
    this.#last = item;
    this.size++;
  }

  has(item: T): boolean {
    return item.roster === this;
  }

  /** Tells whether it was there. */
  delete(item: T): boolean {
    if (!this.has(item)) return false;
    const { before, after } = item;
    if (before) before.after = after;
    else this.first = after;
    if (after) after.before = before;
    else this.#last = before;
    item.roster = item.before = item.after = undefined;
    this.size--;
    return true;
  }

  list(): T[] {
    const items: T[] = [];
    for (let item = this.first; item; item = item.after) items.push(item);
    return items;
  }

  /** Removes and returns everything. */
  drain(): T[] {
    return this.list().filter((item) => this.delete(item));
  }
}
