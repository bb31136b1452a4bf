import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { buildSync } from 'esbuild';
import type { ProcessConfig } from './plan.ts';

/** Far more than one producer sends. */
const NUMBERS_EACH = 10_000_000;

/** Compiled once, so that a process which was killed is back at work quickly. It stays inside the package, to import it. */
const ACTOR = join(import.meta.dirname, `build/actor-${process.pid}.mjs`);
const entryPoints = [join(import.meta.dirname, 'actor.ts')];
buildSync({ entryPoints, outfile: ACTOR, bundle: true, packages: 'external', platform: 'node', format: 'esm' });
process.on('exit', () => rmSync(ACTOR));

/** The campaign's processes. One that ends is started again, as a supervisor would. */
export class Supervisor {
  accepted = 0;
  /** Processes that ended with an error of their own. */
  broken = 0;
  readonly running: Record<ProcessConfig['role'], Set<ChildProcess>> = { producer: new Set(), worker: new Set() };
  readonly #stopped = new Set<ProcessConfig['role']>();
  #started = 0;

  start(orders: Omit<ProcessConfig, 'first'>): void {
    this.#stopped.delete(orders.role);
    const number = this.#started++;
    const own: ProcessConfig = {
      ...orders,
      ledger: join(orders.ledger, `${number}.log`),
      first: number * NUMBERS_EACH,
    };
    const child = fork(ACTOR, [JSON.stringify(own)], { execArgv: [] });
    this.running[orders.role].add(child);
    child.on('message', (count: number) => {
      this.accepted += count;
    });
    child.on('exit', (code) => {
      if (code) this.broken++;
      this.running[orders.role].delete(child);
      setTimeout(() => {
        if (!this.#stopped.has(orders.role)) this.start(orders);
      }, 100);
    });
  }

  async stopAll(role: ProcessConfig['role'], signal: NodeJS.Signals): Promise<void> {
    this.#stopped.add(role);
    await Promise.all([...this.running[role]].map((child) => child.kill(signal) && once(child, 'exit')));
  }
}
