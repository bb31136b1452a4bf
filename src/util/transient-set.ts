/**
 * A set for what is held only briefly, such as the jobs in a worker.
 *
 * A `Set` that keeps gaining and losing members links each table that it discards to the next. Once one of those is in
 * the old heap, the garbage collector takes every later member for alive and copies it there too. Moving to a new `Set`
 * now and then ends that chain. A loop over the set may still meet a member that was deleted during the loop.
 */
export class TransientSet<T> implements Iterable<T> {
  #members = new Set<T>();
  #deletions = 0;

  get size(): number {
    return this.#members.size;
  }

  has(member: T): boolean {
    return this.#members.has(member);
  }

  add(member: T): void {
    this.#members.add(member);
  }

  delete(member: T): boolean {
    const wasMember = this.#members.delete(member);
    if (++this.#deletions > 256 + 4 * this.#members.size) {
      this.#members = new Set(this.#members);
      this.#deletions = 0;
    }
    return wasMember;
  }

  clear(): void {
    this.#members = new Set();
  }

  [Symbol.iterator](): Iterator<T> {
    return this.#members.values();
  }
}
