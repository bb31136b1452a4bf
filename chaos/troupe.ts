import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { buildSync } from 'esbuild';
import type { Orders } from './plan.ts';

/** Far more than one producer sends. */
const NUMBERS_EACH = 10_000_000;

/** Compiled once, so that a process which was killed is back at work quickly. It stays inside the package, to import it. */
const ACTOR = join(import.meta.dirname, `build/actor-${process.pid}.mjs`);
const entryPoints = [join(import.meta.dirname, 'actor.ts')];
buildSync({ entryPoints, outfile: ACTOR, bundle: true, packages: 'external', platform: 'node', format: 'esm' });
process.on('exit', () => rmSync(ACTOR));

/** The campaign's processes. One that ends is started again, as a supervisor would. */
export class Troupe {
  accepted = 0;
  /** Processes that ended with an error of their own. */
  broken = 0;
  readonly running: Record<Orders['role'], Set<ChildProcess>> = { producer: new Set(), worker: new Set() };
  readonly #dismissed = new Set<Orders['role']>();
  #started = 0;

  start(orders: Omit<Orders, 'first'>): void {
    this.#dismissed.delete(orders.role);
    const number = this.#started++;
    const own: Orders = { ...orders, ledger: join(orders.ledger, `${number}.log`), first: number * NUMBERS_EACH };
    const child = fork(ACTOR, [JSON.stringify(own)], { execArgv: [] });
    this.running[orders.role].add(child);
    child.on('message', (count: number) => {
      this.accepted += count;
    });
    child.on('exit', (code) => {
      if (code) this.broken++;
      this.running[orders.role].delete(child);
      setTimeout(() => {
        if (!this.#dismissed.has(orders.role)) this.start(orders);
      }, 100);
    });
  }

  async dismiss(role: Orders['role'], signal: NodeJS.Signals): Promise<void> {
    this.#dismissed.add(role);
    await Promise.all([...this.running[role]].map((child) => child.kill(signal) && once(child, 'exit')));
  }
}
