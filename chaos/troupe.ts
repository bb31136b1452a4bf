import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import type { Orders } from './plan.ts';

/** Far more than one producer sends. */
const NUMBERS_EACH = 10_000_000;

/** The campaign's processes. One that ends is started again, as a supervisor would. */
export class Troupe {
  accepted = 0;
  /** Processes that ended with an error of their own. */
  broken = 0;
  readonly running: Record<Orders['role'], Set<ChildProcess>> = { producer: new Set(), worker: new Set() };
  readonly #dismissed = new Set<Orders['role']>();
  #started = 0;

  start(orders: Omit<Orders, 'first'>): void {
    if (this.#dismissed.has(orders.role)) return;
    const number = this.#started++;
    const own: Orders = { ...orders, ledger: join(orders.ledger, `${number}.log`), first: number * NUMBERS_EACH };
    const child = fork(join(import.meta.dirname, 'actor.ts'), [JSON.stringify(own)]);
    this.running[orders.role].add(child);
    child.on('message', (count: number) => {
      this.accepted += count;
    });
    child.on('exit', (code) => {
      if (code) this.broken++;
      this.running[orders.role].delete(child);
      setTimeout(() => this.start(orders), 100);
    });
  }

  async dismiss(role: Orders['role'], signal: NodeJS.Signals): Promise<void> {
    this.#dismissed.add(role);
    await Promise.all([...this.running[role]].map((child) => child.kill(signal) && once(child, 'exit')));
  }
}
